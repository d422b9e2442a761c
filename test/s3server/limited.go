package s3server

import (
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"etcd-manager/test/need"
)

// EnvWithoutDeletes is Env with a key that can delete neither an object nor a version.
func (s *Server) EnvWithoutDeletes(t testing.TB) []string {
	t.Helper()
	return s.EnvDenying(t, "s3:DeleteObject", "s3:DeleteObjectVersion")
}

// EnvDenying is Env with a key to which the server itself denies actions, such as s3:PutObject.
func (s *Server) EnvDenying(t testing.TB, actions ...string) []string {
	t.Helper()
	policy := fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [
		{"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]},
		{"Effect": "Deny", "Action": ["%s"], "Resource": ["arn:aws:s3:::*"]}]}`, strings.Join(actions, `", "`))
	form := url.Values{"Action": {"AssumeRole"}, "Version": {"2011-06-15"}, "Policy": {policy}}.Encode()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL, strings.NewReader(form))
	need.NoError(t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	root := aws.Credentials{AccessKeyID: AccessKey, SecretAccessKey: SecretKey}
	need.NoError(t, v4.NewSigner().SignHTTP(t.Context(), root, req, fmt.Sprintf("%x", sha256.Sum256([]byte(form))), "sts", region, time.Now()))
	reply, err := http.DefaultClient.Do(req)
	need.NoError(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	need.NoError(t, err)
	var key struct {
		ID     string `xml:"AssumeRoleResult>Credentials>AccessKeyId"`
		Secret string `xml:"AssumeRoleResult>Credentials>SecretAccessKey"`
		Token  string `xml:"AssumeRoleResult>Credentials>SessionToken"`
	}
	if err := xml.Unmarshal(body, &key); err != nil || key.ID == "" {
		t.Fatalf("minio gave no key: %v: %s", err, body)
	}
	return append(Env(s.URL), "S3_ACCESS_KEY_ID=", "S3_SECRET_ACCESS_KEY=",
		"AWS_ACCESS_KEY_ID="+key.ID, "AWS_SECRET_ACCESS_KEY="+key.Secret, "AWS_SESSION_TOKEN="+key.Token)
}
