// Package azuresim is the fake cloud's adapter for the parts of Azure that the provider uses:
// disks, machines and their interfaces, permissions, and the metadata service with its tokens.
// Its IDs vary in case, a failed attach stays in a machine's list, If-Match is ignored, and
// each machine has the documented rate limits.
package azuresim

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"etcd-manager/test/fakecloud"
)

// The account's resources are in these.
const (
	Subscription = "11111111-1111-4111-8111-111111111111"
	Group        = "Demo.k8s.local"
	Zone         = "eastus-1"
	// TokenPrefix starts every token.
	TokenPrefix = "simulated-entra-token-"
)

type object = map[string]any

// Options choose among the ways in which Azure may behave.
type Options struct {
	// Standalone machines are in no scale set.
	Standalone bool
	// ListOnly refuses the call that attaches one disk, which leaves the whole list.
	ListOnly bool
	// DeleteWithMachine shows every attached disk as one that goes with its machine.
	DeleteWithMachine bool
	// Denied are actions that the identity lacks.
	Denied []string
}

// Sim is one resource group.
type Sim struct {
	*fakecloud.Cloud
	mux *http.ServeMux
	// early is whether a disk shows as attached from the start of an attach, or only at its end.
	early bool

	mu         sync.Mutex
	options    Options
	generation int // Of the tokens that are good.
	limits     map[string]*rate.Limiter
	overruns   int
	failed     map[string][]fakecloud.Volume // The failed attaches in each machine's list.
	moves      map[string]int                // How often each disk was attached.
	operations []object
}

// New makes an empty group. The seed is the fake cloud's.
func New(seed uint64) *Sim {
	s := &Sim{
		Cloud: fakecloud.New(Zone, seed), mux: http.NewServeMux(), early: seed%2 == 0,
		limits: map[string]*rate.Limiter{}, failed: map[string][]fakecloud.Volume{}, moves: map[string]int{},
	}
	s.SetIDForms(func(random uint64) string { return strconv.FormatUint(100_000+random%900_000, 10) }, nil)
	const (
		subscription = "/subscriptions/" + Subscription
		group        = subscription + "/resourcegroups/demo.k8s.local/providers"
		compute      = group + "/microsoft.compute"
		permissions  = "/providers/microsoft.authorization/permissions"
	)
	s.route("GET /metadata/{machine}/metadata/instance", "metadata", fakecloud.Metadata, "", s.metadata)
	s.route("GET /metadata/{machine}/metadata/identity/oauth2/token", "token", fakecloud.Metadata, "", s.token)
	s.route("GET "+compute+"/disks", "list_disks", fakecloud.ListVolumes, "Microsoft.Compute/disks/read", s.listDisks)
	s.route("GET "+compute+"/disks/{disk}", "get_disk", fakecloud.Other, "Microsoft.Compute/disks/read", s.getDisk)
	s.route("GET "+compute+"/disks/{disk}"+permissions, "list_permissions", fakecloud.Other, "", s.permissions)
	for kind, path := range map[string]string{
		"Microsoft.Compute/virtualMachineScaleSets/virtualMachines": compute + "/virtualmachinescalesets/{set}/virtualmachines/{machine}",
		"Microsoft.Compute/virtualMachines":                         compute + "/virtualmachines/{machine}",
	} {
		s.route("GET "+path, "get_machine", fakecloud.Other, kind+"/read", s.onMachine(reads, s.getMachine))
		s.route("POST "+path+"/attachdetachdatadisks", "attach_disk", fakecloud.AttachVolume, kind+"/attachDetachDataDisks/action", s.onMachine(changes, s.attachOne))
		s.route("GET "+path+permissions, "list_permissions", fakecloud.Other, "", s.permissions)
		if strings.Contains(path, "{set}") {
			s.route("PUT "+path, "update_machine", fakecloud.AttachVolume, kind+"/write", s.onMachine(changes, s.replaceList))
			s.route("GET "+path+"/networkinterfaces", "list_interfaces", fakecloud.Other, kind+"/networkInterfaces/read", s.onMachine(lookups, s.listInterfaces))
		} else {
			s.route("PATCH "+path, "update_machine", fakecloud.AttachVolume, kind+"/write", s.onMachine(changes, s.replaceList))
		}
	}
	s.route("GET "+group+"/microsoft.network/networkinterfaces/{machine}", "get_interface", fakecloud.Other, "Microsoft.Network/networkInterfaces/read", s.onMachine(lookups, s.getInterface))
	s.route("GET "+subscription+"/providers/microsoft.compute/locations/{location}/operations/{number}", "get_operation", fakecloud.Other, "", s.getOperation)
	// kOps grants nothing outside the group.
	s.route("/", "unknown", fakecloud.Unwanted, "", func(r *http.Request, _ []byte) fakecloud.Reply { return denied(r.URL.Path) })
	return s
}

// ServeHTTP ignores the case of a path, as Azure does.
func (s *Sim) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = strings.ToLower(r.URL.Path), ""
	s.mux.ServeHTTP(w, r)
}

type handler func(r *http.Request, body []byte) fakecloud.Reply

func (s *Sim) route(pattern, operation string, kind fakecloud.Kind, action string, answer handler) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		s.Handle(w, r, s, fakecloud.Call{Operation: operation, Kind: kind}, func(body []byte) fakecloud.Reply {
			switch {
			case r.URL.Query().Get("api-version") == "":
				return refusal(http.StatusBadRequest, "MissingApiVersionParameter", "The api-version query parameter is required.")
			case slices.Contains(s.Options().Denied, action):
				return denied(action)
			}
			return answer(r, body)
		})
	})
}

// SetOptions replaces all options.
func (s *Sim) SetOptions(o Options) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.options = o
}

// Options are those in force.
func (s *Sim) Options() Options {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.options
}

// RevokeTokens ends every token that was issued so far.
func (s *Sim) RevokeTokens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.generation++
}

func (s *Sim) goodToken() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Sprint(TokenPrefix, s.generation)
}

// limit is a bucket that each machine has.
type limit struct {
	name      string
	perMinute float64
	burst     int
}

// Nothing is published for interfaces, so they are as tight as the record.
var (
	reads    = limit{"reads", 12, 36}
	changes  = limit{"changes", 4, 12}
	lookups  = limit{"lookups", 12, 36}
	metadata = limit{"metadata", 300, 5}
)

func (s *Sim) allow(l limit, machine string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := l.name + machine
	if s.limits[key] == nil {
		s.limits[key] = rate.NewLimiter(rate.Limit(l.perMinute/time.Minute.Seconds()), l.burst)
	}
	allowed := s.limits[key].Allow()
	if !allowed && l != metadata {
		s.overruns++
	}
	return allowed
}

// Overruns counts the API calls that a rate limit has refused.
func (s *Sim) Overruns() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.overruns
}

// Provider implements fakecloud.Adapter.
func (*Sim) Provider() string { return "azure" }

// Env implements fakecloud.Adapter. A machine needs no key, and this keeps a developer's `az` out of it.
func (*Sim) Env(string) []string {
	return []string{"AZURE_TOKEN_CREDENTIALS=ManagedIdentityCredential"}
}

const namePrefix = "k8s.io_etcd_"

// Kops implements fakecloud.Adapter.
func (*Sim) Kops(seat fakecloud.Seat) fakecloud.Layout {
	name, role, owner := namePrefix+seat.Role, "k8s.io_role_control-plane=1", "kubernetes.io_cluster_"+seat.Cluster+"=owned"
	return fakecloud.Layout{
		Volume:     fakecloud.Volume{Name: seat.VolumeName(), Tags: []string{name + "=" + seat.NameValue(), role, owner, "k8s.io_role_master=1", "KubernetesCluster=" + seat.Cluster}},
		VolumeTags: []string{name, role, owner}, NameTag: name,
	}
}

// Names implements fakecloud.Adapter.
func (*Sim) Names(v fakecloud.Volume) (member, mount string) {
	return v.MemberFromTag(namePrefix, v.Name), "master-" + v.Name
}

// DevicePath implements fakecloud.Adapter.
func (s *Sim) DevicePath(deviceDir, volumeID string) string {
	v, _ := s.Volume(volumeID)
	return filepath.Join(deviceDir, "azure", "data", "by-lun", strconv.Itoa(v.Slot))
}

// Authenticate implements fakecloud.Protocol. Its refusal quotes the token, which no log may show.
func (s *Sim) Authenticate(r *http.Request, _ []byte) (fakecloud.Reply, bool) {
	sent := r.Header.Get("Authorization")
	return refusal(http.StatusUnauthorized, "ExpiredAuthenticationToken", "The access token has expired: "+sent), sent == "Bearer "+s.goodToken()
}

// Failure implements fakecloud.Protocol.
func (*Sim) Failure(call fakecloud.Call, status int) fakecloud.Reply {
	if status == http.StatusForbidden {
		return denied(call.Operation)
	}
	return refusal(status, strings.ReplaceAll(http.StatusText(status), " ", ""), "The request could not be served.")
}

func refusal(status int, code, message string) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Body: object{"error": object{"code": code, "message": message}}}
}

func denied(action string) fakecloud.Reply {
	return refusal(http.StatusForbidden, "AuthorizationFailed", "The client does not have authorization to perform action '"+action+"' over this scope.")
}

// permissions are those of the role Contributor.
func (s *Sim) permissions(*http.Request, []byte) fakecloud.Reply {
	return fakecloud.OK(object{"value": []object{{"actions": []string{"*"}, "notActions": append([]string{"Microsoft.Authorization/*/Write"}, s.Options().Denied...)}}})
}
