package awssim

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"etcd-manager/test/fakecloud"
)

// Keys are what requests are signed with.
type Keys struct{ ID, Secret, Token string }

// RoleKeys are those that the instance role has now.
func (s *Sim) RoleKeys() Keys {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Keys{fmt.Sprint("ASIASIMULATED", s.rotation), fmt.Sprint("simulated/secret+", s.rotation), fmt.Sprint("simulated/session+token=", s.rotation)}
}

// RotateKeys ends the role's keys before their time, and gives it new ones.
func (s *Sim) RotateKeys() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rotation++
}

var authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=([^/]+)/((\d{8})/[^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)$`)

// Authenticate implements fakecloud.Protocol. Its refusal quotes the token, as AWS's may.
func (s *Sim) Authenticate(r *http.Request, body []byte) (fakecloud.Reply, bool) {
	keys, token := s.RoleKeys(), r.Header.Get("X-Amz-Security-Token")
	refusal := refuse(http.StatusUnauthorized, "AuthFailure", "The credentials could not be validated. x-amz-security-token:"+token)
	m := authorization.FindStringSubmatch(r.Header.Get("Authorization"))
	if m == nil || m[1] != keys.ID || m[2] != m[3]+"/"+Region+"/ec2/aws4_request" || token != keys.Token {
		return refusal, false
	}
	scope, signed, signature := m[2], m[4], m[5]
	headers := r.Header.Clone()
	headers.Set("Host", r.Host)
	headers.Set("Content-Length", fmt.Sprint(len(body)))
	canonical := r.Method + "\n" + r.URL.EscapedPath() + "\n\n"
	for name := range strings.SplitSeq(signed, ";") {
		canonical += name + ":" + headers.Get(name) + "\n"
	}
	canonical += fmt.Sprintf("\n%s\n%x", signed, sha256.Sum256(body))
	message := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", headers.Get("X-Amz-Date"), scope, sha256.Sum256([]byte(canonical)))
	sum := []byte("AWS4" + keys.Secret)
	for _, part := range append(strings.Split(scope, "/"), message) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(part))
		sum = mac.Sum(nil)
	}
	return refusal, fmt.Sprintf("%x", sum) == signature
}

type policy struct{ Statement []statement }

type statement struct {
	Effect    string
	Action    list
	Condition struct{ StringEquals map[string]list }
}

// list is one string or several.
type list []string

func (l *list) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]string)(l))
}

// SetPolicy gives the role an IAM policy. Of its conditions, those on a resource's tags count.
func (s *Sim) SetPolicy(document []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.policy = policy{}
	return json.Unmarshal(document, &s.policy)
}

func (s *Sim) allows(form url.Values) bool {
	var resources []map[string]string
	if form.Get("Action") == "AttachVolume" {
		v, _ := s.Volume(form.Get("VolumeId"))
		m, _ := s.Machine(form.Get("InstanceId"))
		resources = append(resources, v.Labels(), fakecloud.Volume{Tags: m.Tags}.Labels())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.policy.Statement, func(st statement) bool {
		for key, values := range st.Condition.StringEquals {
			lacks := func(tags map[string]string) bool {
				return !slices.Contains(values, tags[strings.TrimPrefix(key, "aws:ResourceTag/")])
			}
			if slices.ContainsFunc(resources, lacks) {
				return false
			}
		}
		return st.Effect == "Allow" && slices.Contains(st.Action, "ec2:"+form.Get("Action"))
	})
}
