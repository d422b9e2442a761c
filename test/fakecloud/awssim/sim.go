// Package awssim is the fake cloud's adapter for the parts of AWS that the provider uses:
// three calls of EC2, an instance role with its policy, and IMDSv2.
package awssim

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"etcd-manager/test/fakecloud"
)

// The simulator's region, and the default zone of its resources.
const (
	Region = "us-east-1"
	Zone   = Region + "a"
)

const namePrefix = "k8s.io/etcd/"

// Sim is one AWS account.
type Sim struct {
	*fakecloud.Cloud
	http.Handler
	// Xen, set before the first attach, shows devices under the names that were asked for.
	Xen bool

	mu       sync.Mutex
	policy   policy
	rotation int                         // Of the role's credentials.
	stale    map[string]fakecloud.Volume // What the next read shows of a volume that has changed.
	doomed   map[string]bool             // The volumes with deleteOnTermination.
}

// New makes an empty account, whose role may make the three calls. The seed is the fake cloud's.
func New(seed uint64) *Sim {
	mux := http.NewServeMux()
	s := &Sim{Cloud: fakecloud.New(Zone, seed), Handler: mux, stale: map[string]fakecloud.Volume{}, doomed: map[string]bool{}}
	s.policy.Statement = []statement{{Effect: "Allow", Action: list{"ec2:DescribeVolumes", "ec2:DescribeInstances", "ec2:AttachVolume"}}}
	form := func(prefix string) fakecloud.IDForm {
		return func(random uint64) string { return fmt.Sprintf("%s-0%016x", prefix, random) }
	}
	s.SetIDForms(form("i"), form("vol"))
	mux.HandleFunc(fakecloud.MetadataPrefix+"{id}/latest/{path...}", func(w http.ResponseWriter, r *http.Request) {
		s.Handle(w, r, s, fakecloud.Call{Operation: "metadata", Kind: fakecloud.Metadata}, func([]byte) fakecloud.Reply { return s.metadata(r) })
	})
	mux.HandleFunc("/", s.serveEC2)
	return s
}

func (s *Sim) serveEC2(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	form, err := url.ParseQuery(string(body))
	call := fakecloud.Call{Operation: form.Get("Action"), Kind: fakecloud.Unwanted}
	answer := func(url.Values) fakecloud.Reply {
		return refuse(http.StatusBadRequest, "InvalidAction", call.Operation)
	}
	switch {
	case err != nil || r.Method != http.MethodPost || r.URL.Path != "/" || form.Get("Version") != "2016-11-15":
	case call.Operation == "DescribeVolumes" && form.Has("VolumeId.1"):
		call.Kind, answer = fakecloud.Other, s.describeVolume
	case call.Operation == "DescribeVolumes":
		call.Kind, answer = fakecloud.ListVolumes, s.describeVolumes
	case call.Operation == "DescribeInstances":
		m, _ := s.Machine(form.Get("InstanceId.1"))
		call.Kind, call.Zone, answer = fakecloud.Other, m.Zone, s.describeInstance
	case call.Operation == "AttachVolume" && form.Get("DryRun") == "true":
		call.Kind = fakecloud.Other
		answer = func(url.Values) fakecloud.Reply {
			return refuse(http.StatusPreconditionFailed, "DryRunOperation", "The request would have succeeded.")
		}
	case call.Operation == "AttachVolume":
		call.Kind, answer = fakecloud.AttachVolume, s.attachVolume
	}
	s.Handle(w, r, s, call, func([]byte) fakecloud.Reply {
		if !s.allows(form) {
			return s.Failure(call, http.StatusForbidden)
		}
		return answer(form)
	})
}

// Provider implements fakecloud.Adapter.
func (*Sim) Provider() string { return "aws" }

// Env implements fakecloud.Adapter. It has no keys: those come from the metadata service.
func (*Sim) Env(baseURL string) []string {
	return []string{"AWS_ENDPOINT_URL_EC2=" + baseURL, "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull}
}

// Kops implements fakecloud.Adapter.
func (*Sim) Kops(seat fakecloud.Seat) fakecloud.Layout {
	key, plane, owned := namePrefix+seat.Role, "k8s.io/role/control-plane=1", "kubernetes.io/cluster/"+seat.Cluster+"=owned"
	common := []string{plane, owned, "k8s.io/role/master=1", "KubernetesCluster=" + seat.Cluster}
	return fakecloud.Layout{
		Volume:     fakecloud.Volume{Name: seat.VolumeName(), Tags: append([]string{key + "=" + seat.NameValue()}, common...)},
		VolumeTags: []string{key, plane, owned}, NameTag: key, MachineTags: common,
	}
}

// Names implements fakecloud.Adapter.
func (*Sim) Names(v fakecloud.Volume) (member, mount string) {
	return v.MemberFromTag(namePrefix, v.ID), "master-" + v.ID
}

// DevicePath implements fakecloud.Adapter.
func (s *Sim) DevicePath(deviceDir, volumeID string) string {
	if v, _ := s.Volume(volumeID); s.Xen {
		return filepath.Join(filepath.Dir(deviceDir), filepath.Base(deviceName(v.Slot)))
	}
	return filepath.Join(deviceDir, "by-id", "nvme-Amazon_Elastic_Block_Store_"+strings.Replace(volumeID, "-", "", 1))
}

// DeleteOnTermination makes the API say that the volume goes with its instance.
func (s *Sim) DeleteOnTermination(volumeID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.doomed[volumeID] = true
}

// Failure implements fakecloud.Protocol.
func (s *Sim) Failure(_ fakecloud.Call, status int) fakecloud.Reply {
	switch status {
	case http.StatusTooManyRequests:
		// Only the code is promised, so it comes with a status that does not ask for a retry.
		return refuse(http.StatusBadRequest, "RequestLimitExceeded", "Request limit exceeded.")
	case http.StatusUnauthorized:
		return refuse(status, "AuthFailure", "The credentials could not be validated.")
	case http.StatusForbidden:
		return refuse(status, "UnauthorizedOperation", "Not authorized. Encoded message: "+s.NewID())
	}
	return refuse(status, "Unavailable", "The service cannot take the request.")
}

func refuse(status int, code, message string) fakecloud.Reply {
	return xmlReply(status, element("Response", element("Errors", element("Error", leaf("Code", code), leaf("Message", message)))))
}

func succeed(action string, parts ...string) fakecloud.Reply {
	return xmlReply(http.StatusOK, fmt.Sprintf(`<%sResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">%s</%[1]sResponse>`, action, strings.Join(parts, "")))
}

func xmlReply(status int, text string) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Header: http.Header{"Content-Type": {"text/xml;charset=UTF-8"}}, Text: `<?xml version="1.0" encoding="UTF-8"?>` + "\n" + text}
}

func element(name string, children ...string) string {
	return "<" + name + ">" + strings.Join(children, "") + "</" + name + ">"
}

func leaf[T any](name string, value T) string {
	return element(name, html.EscapeString(fmt.Sprint(value)))
}
