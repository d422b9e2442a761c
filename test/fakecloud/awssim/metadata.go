package awssim

import (
	"net/http"
	"time"

	"etcd-manager/test/fakecloud"
)

const role = "masters.demo.k8s.local"

// metadata answers only with a token, as kOps sets its instances up.
func (s *Sim) metadata(r *http.Request) fakecloud.Reply {
	const lifeHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	m, found := s.Machine(r.PathValue("id"))
	path, token, life := r.PathValue("path"), "metadata-token-of-"+m.ID, r.Header.Get(lifeHeader)
	text := func(value string) fakecloud.Reply { return fakecloud.Reply{Status: http.StatusOK, Text: value} }
	switch {
	case !found:
	case path == "api/token" && (r.Method != http.MethodPut || life == ""):
		return fakecloud.Reply{Status: http.StatusBadRequest}
	case path == "api/token":
		return fakecloud.Reply{Status: http.StatusOK, Text: token, Header: http.Header{lifeHeader: {life}}}
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != token:
		return fakecloud.Reply{Status: http.StatusUnauthorized}
	case path == "meta-data/instance-id":
		return text(m.ID)
	case path == "meta-data/placement/availability-zone":
		return text(m.Zone)
	case path == "meta-data/local-ipv4" && m.Private.Is4():
		return text(m.Private.String())
	case path == "meta-data/ipv6" && ipv6(m).IsValid():
		return text(ipv6(m).String())
	case path == "dynamic/instance-identity/document":
		return fakecloud.OK(map[string]any{"instanceId": m.ID, "availabilityZone": m.Zone, "region": Region})
	case path == "meta-data/iam/security-credentials/":
		return text(role)
	case path == "meta-data/iam/security-credentials/"+role:
		keys := s.RoleKeys()
		return fakecloud.OK(map[string]any{
			"Code": "Success", "Type": "AWS-HMAC", "AccessKeyId": keys.ID, "SecretAccessKey": keys.Secret, "Token": keys.Token,
			"Expiration": time.Now().Add(6 * time.Hour).UTC().Format(time.RFC3339),
		})
	}
	return fakecloud.Reply{Status: http.StatusNotFound}
}
