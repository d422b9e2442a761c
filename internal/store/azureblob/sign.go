package azureblob

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"etcd-manager/internal/azureauth"
	"etcd-manager/internal/model"
)

// signer adds credentials to a request, and returns what of them is secret.
type signer func(*http.Request) (secret string, err error)

// authorize chooses the credentials: the account's key, a shared access signature, or else a token.
func (c *container) authorize(connection map[string]string, env model.Env) (err error) {
	key, signature := connection["accountkey"], connection["sharedaccesssignature"]
	keyFrom, signatureFrom := connectionVariable, connectionVariable
	if key == "" && signature == "" {
		keyFrom, signatureFrom = "AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"
		key, signature = cmp.Or(env.Get(keyFrom), env.Get("AZURE_STORAGE_ACCOUNT_KEY")), env.Get(signatureFrom)
	}
	var sign signer
	switch {
	case key != "":
		c.accessFix = "check the key in " + keyFrom + ", this machine's clock, and that the account allows keys"
		sign, err = withKey(c.account, key, keyFrom)
	case signature != "":
		c.accessFix = "check that the signature in " + signatureFrom + " has not expired, and allows read, write, delete and list"
		sign, err = withSignature(signature, signatureFrom)
	default:
		c.accessFix = "give this identity the role Storage Blob Data Contributor on the container or the account " + c.account
		sign, err = c.withToken(env)
	}
	c.client.Authorize = func(r *http.Request) (string, error) {
		r.Header.Set("X-Ms-Version", apiVersion)
		r.Header.Set("X-Ms-Date", time.Now().UTC().Format(http.TimeFormat))
		return sign(r)
	}
	return err
}

func (c *container) withToken(env model.Env) (signer, error) {
	tokens, err := azureauth.New(azureauth.Options{Env: env, MetadataURL: env.Get(model.MetadataVariable)})
	if err != nil {
		return nil, err
	}
	c.client.Rejected = tokens.Forget
	return func(r *http.Request) (string, error) {
		token, err := tokens.Token(r.Context(), "https://storage.azure.com")
		r.Header.Set("Authorization", "Bearer "+token)
		return token, err
	}, nil
}

func withSignature(text, variable string) (signer, error) {
	query, err := url.ParseQuery(strings.TrimPrefix(text, "?"))
	if err != nil || query.Get("sig") == "" {
		return nil, fmt.Errorf("%s holds no shared access signature: one looks like sv=...&sig=..., and needs quotes in a shell", variable)
	}
	// A plus that was pasted unescaped is not a space.
	query.Set("sig", strings.ReplaceAll(query.Get("sig"), " ", "+"))
	return func(r *http.Request) (string, error) {
		all := r.URL.Query()
		maps.Copy(all, query)
		r.URL.RawQuery = encodeQuery(all)
		return query.Get("sig"), nil
	}, nil
}

func withKey(account, text, variable string) (signer, error) {
	key, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, fmt.Errorf("the key in %s is not base64: copy it again from `az storage account keys list --account-name %s`", variable, account)
	}
	return func(r *http.Request) (string, error) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(stringToSign(r, account)))
		signature := base64.StdEncoding.EncodeToString(mac.Sum(nil))
		r.Header.Set("Authorization", "SharedKey "+account+":"+signature)
		return signature, nil
	}, nil
}

// stringToSign is a request in the form that Azure's Shared Key scheme signs.
func stringToSign(r *http.Request, account string) string {
	h, length := r.Header, ""
	if r.ContentLength > 0 {
		length = strconv.FormatInt(r.ContentLength, 10)
	}
	// The empty lines are those of headers that we never send.
	lines := []string{r.Method, "", "", length, h.Get("Content-Md5"), h.Get("Content-Type"), "", "", h.Get("If-Match"), h.Get("If-None-Match"), "", h.Get("Range")}
	for _, name := range slices.Sorted(maps.Keys(h)) {
		if strings.HasPrefix(name, "X-Ms-") {
			lines = append(lines, strings.ToLower(name)+":"+h.Get(name))
		}
	}
	lines = append(lines, "/"+account+r.URL.EscapedPath())
	query := r.URL.Query()
	for _, name := range slices.Sorted(maps.Keys(query)) {
		lines = append(lines, name+":"+query.Get(name))
	}
	return strings.Join(lines, "\n")
}

// encodeQuery writes a space so that no server can take it for a plus.
func encodeQuery(query url.Values) string { return strings.ReplaceAll(query.Encode(), "+", "%20") }
