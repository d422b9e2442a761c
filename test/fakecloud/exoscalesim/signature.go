package exoscalesim

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// signedBy checks an EXO2-HMAC-SHA256 signature. It shares no code with the SDKs.
func signedBy(r *http.Request, body []byte, key, secret string, now time.Time) bool {
	header, ok := strings.CutPrefix(r.Header.Get("Authorization"), "EXO2-HMAC-SHA256 ")
	if !ok {
		return false
	}
	fields := map[string]string{}
	for field := range strings.SplitSeq(header, ",") {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	expires, err := strconv.ParseInt(fields["expires"], 10, 64)
	if err != nil || now.Unix() > expires || fields["credential"] != key {
		return false
	}
	query, signed := r.URL.Query(), strings.Split(fields["signed-query-args"], ";")
	for name, values := range query {
		if len(values) == 1 && !slices.Contains(signed, name) {
			return false
		}
	}
	var values strings.Builder
	for _, name := range signed {
		values.WriteString(query.Get(name))
	}
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%s %s\n%s\n%s\n\n%d", r.Method, r.URL.EscapedPath(), body, values.String(), expires)
	return fields["signature"] == base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
