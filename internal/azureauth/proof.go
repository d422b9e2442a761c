package azureauth

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"net/url"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// proof adds to a login's form what shows who the application is, and returns that secret.
// Files are read each time, since they are replaced while we run.
type proof func(form url.Values, endpoint string) (secret string, err error)

// chooseProof returns the first proof whose variable is set, or nil.
func chooseProof(env model.Env) (variable string, prove proof) {
	if secret := env.Get("AZURE_CLIENT_SECRET"); secret != "" {
		return "AZURE_CLIENT_SECRET", func(form url.Values, _ string) (string, error) {
			form.Set("client_secret", secret)
			return secret, nil
		}
	}
	if path := env.Get("AZURE_CLIENT_CERTIFICATE_PATH"); path != "" {
		return "AZURE_CLIENT_CERTIFICATE_PATH", assertion(path, signAssertion)
	}
	if path := env.Get("AZURE_FEDERATED_TOKEN_FILE"); path != "" {
		return "AZURE_FEDERATED_TOKEN_FILE", assertion(path, func(file []byte, _, _ string) (string, error) { return string(bytes.TrimSpace(file)), nil })
	}
	return "", nil
}

// assertion is the proof by a signed statement, which derive makes from a file.
func assertion(path string, derive func(file []byte, clientID, endpoint string) (string, error)) proof {
	return func(form url.Values, endpoint string) (string, error) {
		file, err := fsutil.ReadFile(path, fsutil.MaxKeyFile)
		if err != nil {
			return "", err
		}
		signed, err := derive(text.Decode(file), form.Get("client_id"), endpoint)
		form.Set("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
		form.Set("client_assertion", signed)
		return signed, err
	}
}

func signAssertion(pem []byte, clientID, endpoint string) (string, error) {
	pair, err := tls.X509KeyPair(pem, pem)
	if err != nil {
		return "", errors.New("the file must hold a certificate and its RSA key, as PEM with no password: `openssl pkcs12 -nodes` converts a .pfx file")
	}
	now := time.Now()
	statement := jwt.NewWithClaims(jwt.SigningMethodPS256, jwt.MapClaims{
		"aud": endpoint, "iss": clientID, "sub": clientID, "jti": rand.Text(), "nbf": now.Unix(), "exp": now.Add(10 * time.Minute).Unix(),
	})
	thumbprint := sha256.Sum256(pair.Certificate[0])
	statement.Header["x5t#S256"] = base64.RawURLEncoding.EncodeToString(thumbprint[:])
	return statement.SignedString(pair.PrivateKey)
}
