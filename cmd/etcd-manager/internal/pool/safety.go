package pool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/volumes"
)

// maxStatusAge is three times the interval at which a coordinator rewrites it.
const maxStatusAge = 90 * time.Second

// lagError is a refusal that may only mean that a stored status lags.
type lagError struct{ error }

func (e lagError) Unwrap() error { return e.error }

// errBusy marks the refusal of a pool that is changing.
var errBusy = errors.New("is busy")

func (s state) checkIdle(p volumes.Pool) error {
	present := count(p.Instances, func(id string) bool { return s.instances[id].ID != "" && !s.instances[id].Leaving })
	if !p.Ready || present != p.Size || len(p.Instances) != p.Size {
		return fmt.Errorf("%s %s %w (state %s, with %d of %d instances): try again once it has settled", p.Kind, p.Name, errBusy, p.State, present, p.Size)
	}
	// The two are read one after the other. An instance that was evicted in between
	// would be taken off the pool's size a second time.
	for id, i := range s.instances {
		if i.Pool == p.ID && !slices.Contains(p.Instances, id) {
			return fmt.Errorf("%s %s %w (instance %s is joining or leaving): try again once it has settled", p.Kind, p.Name, errBusy, s.label(id))
		}
	}
	return nil
}

// checkStatus refuses a status that says nothing of the cluster as it is now.
func (s state) checkStatus(c clusterState) error {
	age := s.now.Sub(c.status.Time).Round(time.Second)
	switch {
	case c.status.Time.IsZero():
		return fmt.Errorf("cluster %s has no status in its store: check --backup-store, and that the cluster is running", c.Name)
	case age > maxStatusAge:
		return fmt.Errorf("the status of cluster %s is %s old, so its managers are down or cannot reach its store: run `etcd-manager status` on a node", c.Name, age)
	case age < -maxStatusAge:
		return fmt.Errorf("the status of cluster %s is dated %s ahead: correct this machine's clock, or the nodes'", c.Name, -age)
	case !slices.ContainsFunc(s.members(c), func(m member) bool { return m.role != "" && m.volume.ID != "" }):
		return fmt.Errorf("the status in the store of cluster %s names none of its volumes: check --backup-store and --volume-tag", c.Name)
	}
	return nil
}

// checkClusters refuses clusters whose membership is not ours to change now.
func (s state) checkClusters() error {
	for _, c := range s.clusters {
		if err := s.checkStatus(c); err != nil {
			return err
		}
		members := s.members(c)
		voters := count(members, member.votes)
		other := first(c.view.Commands, func(q model.Command) bool {
			return !q.Result.Done() && (q.Kind.Founds() || q.Kind == model.CommandReplaceMember)
		})
		switch {
		case c.view.SpecError != nil:
			return fmt.Errorf("cluster %s: %w", c.Name, c.view.SpecError)
		case c.view.SpecMissing:
			return fmt.Errorf("cluster %s has no spec: write one with configure-cluster", c.Name)
		case c.view.Paused:
			return fmt.Errorf("cluster %s is paused: run `etcd-manager resume` first", c.Name)
		case other.ID != "":
			return queuedError(c, other)
		case c.status.Verdict == model.Down || count(members, member.serves) < model.Quorum(voters):
			return fmt.Errorf("cluster %s has no quorum%s: mend that first, as `etcd-manager status` advises", c.Name, ailing(members))
		case voters > c.view.Spec.MemberCount && c.removal().ID == "":
			return lagError{fmt.Errorf("cluster %s has %d voters and is shrinking to its spec of %d: try again once it has", c.Name, voters, c.view.Spec.MemberCount)}
		}
	}
	return nil
}

// removal is the queued command that removes members, if there is one.
func (c clusterState) removal() model.Command {
	return first(c.view.Commands, func(q model.Command) bool { return !q.Result.Done() && q.Kind == model.CommandRemoveMembers })
}

func (s state) checkNoRemoval() error {
	for _, c := range s.clusters {
		if q := c.removal(); q.ID != "" {
			return queuedError(c, q)
		}
	}
	return nil
}

func queuedError(c clusterState, q model.Command) error {
	return fmt.Errorf("cluster %s has a %s command in its queue: let it end, or withdraw it with `etcd-manager delete-command %s`", c.Name, q.Kind, q.ID)
}

// checkRemoval requires a healthy quorum of those that stay. The sizes on the
// way there then have one too, as the unhealthy leave first.
func (s state) checkRemoval(c clusterState, names []model.Name) error {
	staying := filter(s.members(c), func(m member) bool { return m.votes() && !slices.Contains(names, m.name) })
	if healthy := count(staying, member.serves); healthy < model.Quorum(len(staying)) {
		return fmt.Errorf("removing %s would cost cluster %s its quorum: %d of the %d voters that would stay are healthy%s",
			model.JoinNames(names), c.Name, healthy, len(staying), ailing(staying))
	}
	return nil
}

// checkEviction gives the first reason why the instances cannot go now.
func (s state) checkEviction(instances []string) error {
	return cmp.Or(s.checkNoRemoval(), s.checkOtherClusters(instances), s.checkLoss(instances))
}

// checkLoss requires every cluster to keep its quorum while the instances are
// gone and their members still count.
func (s state) checkLoss(instances []string) error {
	for _, c := range s.clusters {
		members := s.members(c)
		others := filter(members, func(m member) bool { return !m.on(instances) })
		if healthy, need := count(others, member.serves), model.Quorum(count(members, member.votes)); healthy < need {
			return fmt.Errorf("losing %s would cost cluster %s its quorum: it needs %s and would have %d%s; mend or grow it first",
				s.label(instances...), c.Name, text.Count(need, "healthy voter"), healthy, ailing(others))
		}
	}
	return nil
}

// checkOtherClusters refuses instances that seem to host an etcd cluster of which
// we were not told, since nothing would guard its quorum.
func (s state) checkOtherClusters(instances []string) error {
	for _, v := range s.volumes {
		if !slices.Contains(instances, v.Holder) || slices.ContainsFunc(s.clusters, func(c clusterState) bool { return v.Carries(c.Tags) }) {
			continue
		}
		if clusterWord(v.Name) != "" || slices.ContainsFunc(s.clusters, func(c clusterState) bool {
			return c.SlotTag != "" && v.Carries([]string{c.slotKey()}) || len(c.FollowsTags) > 0 && v.Carries(c.FollowsTags)
		}) {
			return fmt.Errorf("instance %s also holds the volume %s, which seems to be another etcd cluster's: pass a --config that lists every cluster on the pool", s.label(v.Holder), v.Name)
		}
	}
	return nil
}

// ailing names the unhealthy voters, for the end of a sentence.
func ailing(members []member) string {
	var parts []string
	for _, m := range members {
		if m.votes() && !m.healthy {
			parts = append(parts, fmt.Sprintf("%s: %s", m.name, m.problem))
		}
	}
	if parts == nil {
		return ""
	}
	return " (" + strings.Join(parts, "; ") + ")"
}
