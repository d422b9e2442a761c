package redact

import (
	"encoding/json"
	"strings"
	"testing"

	"etcd-manager/internal/model"
)

func TestSecretsGoAndTheRestStays(t *testing.T) {
	r := New(model.Env{
		"S3_SECRET_ACCESS_KEY=PLANTED/1+x", "HCLOUD_TOKEN=PLANTED2", "https_proxy=me:PLANTED%403@proxy:3128", `ETCD_DISCOVERY_PASSWORD=PLANTED"4`, "OS_PASSWORD=1234567",
		"ETCD_KEY_FILE=/etc/key.pem", "ETCD_AUTH_TOKEN=simple", "PWD=/etc/key.pem", "S3_REGION=fr-par",
	}, "https://hooks.test/services/PLANTED5/abcdef")
	for _, line := range []string{
		"PLANTED/1+x", "PLANTED%2F1%2Bx", "a PLANTED2 b", "PLANTED@3", `"PLANTED\"4"`, "POST /services/PLANTED5/abcdef", "Get https://hooks.test/services/PLANTED5/abcdef: no",
		"AGE-SECRET-KEY-1PLANTED", "-----BEGIN EC PRIVATE KEY-----\nPLANTED\n-----END EC PRIVATE KEY-----", "http://u:PLANTED@host/", "Bearer PLANTED.PLANTED",
		"https://b/k?a=1&X-Amz-Signature=PLANTED&b=2", "https://b/k?sig=PLANTED", `put:<key:"/a" value:"x\"PLANTED" >`, `request="put:<value:\"PLANTED\">"`,
	} {
		document, _ := json.Marshal(map[string]any{"line": line, "size": 1234567})
		if got := r.Text(line); strings.Contains(got, "PLANTED") || !strings.Contains(got, Mark) {
			t.Errorf("%q became %q", line, got)
		}
		if got := r.JSON(document); strings.Contains(string(got), "PLANTED") || !json.Valid(got) {
			t.Errorf("%s became %s", document, got)
		}
	}
	const plain = `a simple /etc/key.pem in fr-par: restore-backup 2026-01-02T15:04:05Z-000001@2026 from s3://b/p value_size:3 err="x"`
	if got := r.Text(plain); got != plain {
		t.Errorf("got %s", got)
	}
}
