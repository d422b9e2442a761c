package undelete

import (
	"fmt"
	"slices"
	"strings"

	"etcd-manager/internal/kube"
)

// What can be said of a key without looking at the others that are written.

const giveConfig = "give the API server's file as --encryption-config"

func (p *planner) judge(it *item) (Action, string) {
	if it.past == nil {
		return p.judgeRemoval(it)
	}
	past, live := it.past, it.live
	if terminating := p.terminating(it); terminating != "" {
		return Skip, terminating
	}
	if live != nil && live.Sum == past.Sum {
		return Unchanged, ""
	}
	if reason := p.needless(past); reason != "" {
		return Leave, reason
	}
	if reason := p.occupied(it); reason != "" {
		return Leave, reason
	}
	if past.Marked && p.Undone != nil {
		return Leave, "it was being deleted before that request: delete it again with kubectl"
	} else if past.Marked {
		return Leave, "it was already being deleted then: name it, to get the version before that"
	}
	for _, rule := range []func(*item) string{p.unreadable, p.opaque, hazardous} {
		if reason := rule(it); reason != "" {
			return Skip, reason
		}
	}
	if live != nil {
		return Overwrite, ""
	}
	return Create, ""
}

// terminating refuses what would be deleted again. The deleter does not look at the
// mark between objects, so taking that away would not stop it.
func (p *planner) terminating(it *item) string {
	for _, key := range append(containers(p.Catalog, it.past.Name), it.key) {
		if live := p.Live[key]; live.holdsOthers() && live.Marked {
			return p.describe(key) + " is still being deleted: repeat the command once it is gone; `kubectl describe` shows what holds it up"
		}
	}
	return ""
}

// needless says why Kubernetes is better off without a past version.
func (p *planner) needless(o *Object) string {
	if o.is(endpoints) {
		key := keyOf(p.Catalog, services, o.Name.Namespace, o.Name.Name)
		if slices.ContainsFunc([]*Object{p.Past[key], p.Live[key]}, func(s *Object) bool { return s != nil && s.Selector }) {
			return remade
		}
	}
	if o.Role == Needed && o.mayBeOwned() {
		return "it cannot be opened, so whether it was deleted with its owner is unknown: name it, or " + giveConfig
	}
	if o.Role < Named && o.is("nodes", "csinodes.storage.k8s.io") {
		return "it describes a machine as that was: name it to put it back"
	}
	return transient(p.Catalog, o)
}

const remade = "its controller makes it again"

// transient says why a version never goes back.
func transient(c *kube.Catalog, o *Object) string {
	switch {
	case c.ServersOwn(o.Key), o.Allocated:
		return "it is the API server's own bookkeeping"
	case strings.HasPrefix(o.Key, progressPrefix):
		return "it is the bookkeeping of a restore-objects"
	case c.Heartbeat(o.Key):
		return "it is an event or a heartbeat, and out of date"
	case o.Lease != 0:
		return "it had an etcd lease, and without that would never expire"
	case o.is("volumeattachments.storage.k8s.io"), slices.ContainsFunc(o.Owners, func(owner kube.Owner) bool { return makes(owner, o) }):
		return remade
	}
	return ""
}

// makes reports whether a built-in controller makes an object for its owner. One that
// is put back would stand beside the one that is made.
func makes(owner kube.Owner, o *Object) bool {
	group, _, _ := strings.Cut(owner.APIVersion, "/")
	switch group + " " + owner.Kind {
	case "apps Deployment":
		return o.is("replicasets.apps")
	case "apps StatefulSet", "apps DaemonSet":
		return o.is("pods", "controllerrevisions.apps")
	case "apps ReplicaSet", "v1 ReplicationController", "batch Job":
		return o.is("pods")
	case "batch CronJob":
		return o.is("jobs.batch")
	case "v1 Service", "v1 Endpoints":
		return owner.Controller && o.is("endpointslices.discovery.k8s.io")
	case "v1 Node":
		return o.is("pods")
	case "v1 Pod":
		return o.is("resourceclaims.resource.k8s.io")
	}
	return false
}

// occupied says why what is at the key now stays.
func (p *planner) occupied(it *item) string {
	put, undone := p.Undone[it.key]
	switch live := it.live; {
	case undone && !p.Overwrite && !stillAsPut(live, put):
		return "it has changed since that request: --overwrite takes it back all the same"
	case undone, live == nil, p.Overwrite && it.past.Role >= Selected:
		return ""
	case it.past.Role < Selected:
		return "it exists now"
	case live.Marked:
		return "it is being deleted, and still exists: --overwrite takes the deletion back"
	}
	return "it exists now: --overwrite replaces it"
}

func stillAsPut(live, put *Object) bool {
	if live == nil || put == nil {
		return live == put
	}
	return live.UID == put.UID && live.Marked == put.Marked && live.Essence == put.Essence
}

// unreadable refuses a value that the API server might not read, since that fails every list that includes it.
func (p *planner) unreadable(it *item) string {
	o := it.past
	latest, sealed := p.NewestOf[o.Name.Resource], o.Seal != kube.Seal{}
	switch changed := o.Name.Name != "" && latest.Revision > o.ModRevision && (latest.Seal != kube.Seal{}) != sealed; {
	case o.Damaged:
		return "its value cannot be decoded, and would fail every list that includes it"
	case o.Unserved != "":
		return "the API server could not read it: " + o.Unserved
	case p.Configured && o.Name.Name != "":
		return ""
	case changed && sealed:
		return fmt.Sprintf("it is encrypted with %s, and newer ones are not, so that key may be retired: %s", o.Seal, giveConfig)
	case changed:
		return "it is not encrypted, and newer ones are, so the API server may refuse it: " + giveConfig
	case o.Closed && o.Seal != p.Newest.Seal:
		return fmt.Sprintf("it is encrypted with %s, and the newest encrypted value is not, so that key may be retired: %s", o.Seal, giveConfig)
	}
	return ""
}

// opaque refuses what must be looked into before it goes back, and cannot be.
func (p *planner) opaque(it *item) string {
	o := it.past
	switch {
	case !o.Closed:
		return ""
	case o.is(volumes, claims):
		return "it cannot be opened, so a disk could be at stake: " + giveConfig
	case o.is(services):
		return "it cannot be opened, so its address may be taken: " + giveConfig
	case o.is("pods", "replicasets.apps", "jobs.batch", "controllerrevisions.apps", "endpointslices.discovery.k8s.io"):
		return "it cannot be opened, so a controller may make it again: " + giveConfig
	case o.holdsOthers() && !p.Timed:
		return "it cannot be opened, so when its deletion began is unknown: give --to-time, or " + giveConfig
	case it.live != nil && !o.is("secrets", "configmaps"):
		return "it cannot be opened, so what it owns by now is unknown: " + giveConfig
	}
	return ""
}

func hazardous(it *item) string {
	past, live := it.past, it.live
	switch {
	case past.is("jobs.batch") && !past.Finished && past.Role < Named:
		return "it had not finished, and would run again: name it if it should"
	case live == nil:
		return ""
	case live.Lease != 0:
		return "it has an etcd lease now, so a client keeps it"
	case past.ScaleDeletesClaims && past.Replicas < live.Replicas:
		return "it had fewer replicas, and scaling down deletes their claims"
	case past.Versions != nil && slices.ContainsFunc(live.Versions, func(v string) bool { return !slices.Contains(past.Versions, v) }):
		return "it lacks a version in which objects may be stored by now"
	}
	return ""
}

// cautions are what the operator should know of a write.
func cautions(it *item) (notes []string) {
	o, created := it.object(), it.action == Create
	for _, c := range []struct {
		applies bool
		note    string
	}{
		{it.past != nil && o.Closed, "not opened, so if it has a deletion mark or an owner that is gone, it is deleted again"},
		{created && o.is("serviceaccounts"), "tokens that its deletion revoked work again"},
		{created && o.is("jobs.batch", "pods") && !o.Finished, "it runs again"},
		{created && o.Paused, "it is paused, so it has no Pods until `kubectl rollout resume`"},
		{created && destroys(o), "its reclaim policy may have destroyed the disk, which no backup of etcd holds"},
		{created && !o.is(volumes, claims, definitions) && len(o.Finalizers) > 0, "the clean-up of its finalizers has already run"},
		{created && len(it.owners) > 0, "the garbage collector may remember its owner as gone; if it is deleted again, restart kube-controller-manager and repeat"},
		{it.action == Remove && !o.is(volumes, claims, definitions) && len(o.Finalizers) > 0, "the clean-up of its finalizers does not run"},
	} {
		if c.applies {
			notes = append(notes, c.note)
		}
	}
	return notes
}
