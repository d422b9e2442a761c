package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

// Kubeadm describes a member that kubeadm's static pod has run, and may run again.
type Kubeadm struct {
	Name model.Name
	// Version is that of the manifest's image.
	Version model.Version
}

// InspectKubeadm is Inspect for the data directory of kubeadm's etcd.
func InspectKubeadm(dir, cluster string, k Kubeadm) (model.Contents, error) {
	l := layout(dir)
	stored, err := l.admitKubeadm(cluster, k)
	return model.Contents{Recorded: stored.Disk != "", HasData: l.hasLiveData(), Member: l.lastName()}, err
}

// CheckTakeover fails if the data is not what the settings describe, or if the etcd that
// last ran it is not installed. It only reads, and comes after CheckVacant and before Open.
func (k Kubeadm) CheckTakeover(ctx context.Context, dir, etcdDir string) error {
	l := layout(dir)
	stored, err := l.readRecord()
	if err != nil {
		return err
	}
	d, err := k.lookAt(l, stored.State)
	if err == nil && (d.cluster != 0 || d.newer) {
		_, err = k.Binary(ctx, etcdDir)
	}
	return err
}

// Binary is the etcd that takes the place of the manifest's image: that release, or a later patch.
func (k Kubeadm) Binary(ctx context.Context, etcdDir string) (model.Binary, error) {
	b, found := model.Resolve(etcd.NewFinder(etcdDir).Binaries(ctx), k.Version)
	if !found || b.Actual.Compare(k.Version) < 0 {
		return b, fmt.Errorf("etcd %s is not installed, and the built-in %s will not do for its data: install it, or a later %s, as %s",
			k.Version, etcd.BuiltIn().Actual, k.Version.Series(), filepath.Join(etcdDir, "etcd-v"+k.Version.String(), "etcd"))
	}
	return b, nil
}

// admitKubeadm returns the member's record, unless the directory must be refused.
func (l layout) admitKubeadm(cluster string, k Kubeadm) (storedRecord, error) {
	stored, err := l.readOwnRecord(cluster)
	if err != nil {
		return stored, err
	}
	if stored.Cluster != "" && !stored.Kubeadm || l.hasData() {
		return stored, refusal("it is laid out by etcd-manager, not by kubeadm: remove --kubeadm-member, or correct --data-dir")
	}
	if last := l.lastName(); last != "" && last != k.Name {
		return stored, refusal("it is the directory of the member %s, not of %s: use the config file that was made on this node", last, k.Name)
	}
	if err := l.checkMovable(); err != nil {
		return stored, err
	}
	mark, err := readMark(l.live())
	if err != nil {
		return stored, err
	}
	// A pod that found no data may have founded an empty cluster, under the IDs of the first.
	if known := stored.Known.Generation; known != nil && l.hasLiveData() && !slices.Contains(known.Lineage(), mark) {
		return stored, refusal("its folder \"member\" was made anew since etcd-manager last ran here: move that away to get the data from the other members, " +
			"or, if it does hold the cluster's data, move the folder \"etcd-manager\" away to adopt it afresh")
	}
	return stored, l.checkOwnNames()
}

// plainData is what a stopped member's files say of it.
type plainData struct {
	cluster model.MemberID
	voters  []model.EtcdMember
	// newer is true if the data has not served under us since it got its etcd version.
	newer bool
}

// lookAt reads data that another etcd may have run last.
func (k Kubeadm) lookAt(l layout, s model.State) (d plainData, err error) {
	if !l.hasLiveData() {
		return d, nil
	}
	dir := string(l)
	version, err := etcd.ClusterVersion(dir)
	if s.Known.Generation != nil {
		if errors.Is(err, etcd.ErrDamaged) || s.Membership == nil {
			return d, nil // The supervisor and the planner deal with such data.
		}
		d.newer = version.CompareMinor(s.Membership.Version) > 0 && version.CompareMinor(s.Membership.Ran.Actual) > 0 && s.IsMember()
		if d.newer {
			err = k.checkVersion(version)
		}
		return d, err
	}
	id, cluster, logErr := etcd.LogOwner(dir)
	members, listErr := etcd.StoredMembers(dir)
	if err = cmp.Or(err, logErr, listErr); err != nil {
		return d, refusal("its data cannot be adopted (%v): mend that, or move the folder \"member\" away to get the data from the other members", err)
	}
	for _, m := range members {
		if m.ID == id && m.Name != "" && m.Name != k.Name {
			return d, refusal("it holds the data of the member %.140q, not of %s: use the config file that was made on this node", m.Name, k.Name)
		}
		if m.Name = m.Label(); !m.Learner {
			d.voters = append(d.voters, m)
		}
	}
	d.cluster = cluster
	return d, k.checkVersion(version)
}

// checkVersion keeps a start from changing the minor version, which may be for good.
func (k Kubeadm) checkVersion(cluster model.Version) error {
	if cluster.IsZero() || cluster.CompareMinor(k.Version) == 0 {
		return nil
	}
	return refusal("its cluster runs etcd %s, and --etcd-version is %s: finish any `kubeadm upgrade` on every node, and set the release that ran last", cluster.Series(), k.Version)
}

// adoptKubeadm takes data that has no record yet as it lies, and follows an upgrade that kubeadm made meanwhile.
func (m *Member) adoptKubeadm(s model.State) (model.State, error) {
	k := *m.opts.Kubeadm
	if err := m.dir.clearSwap(); err != nil {
		return s, err
	}
	d, err := k.lookAt(m.dir, s)
	if d.newer && err == nil {
		membership := *s.Membership
		membership.Version, membership.Ran = k.Version, model.Binary{}
		s.Membership = &membership
	}
	if err != nil || d.cluster == 0 {
		return s, err
	}
	token, err := readMark(m.dir.live())
	if err == nil && token == "" {
		// Every member must arrive at the same token alone. etcd derives its cluster ID from
		// the first node's address, so only the CA tells two clusters at one address apart.
		token = model.Token(fmt.Sprintf("kubeadm-%s-%s", d.cluster, m.opts.Authority.Fingerprint()))
		err = writeMark(m.dir.live(), token)
	}
	if err != nil {
		return s, err
	}
	s.Known = model.Outcome{Generation: &model.Generation{Token: token, Origin: model.FromUpstream}}
	s.Membership = &model.Membership{Token: token, Version: k.Version, Started: true, Initial: d.voters}
	m.log().Info("Adopting the data in the directory", "generation", token, "etcdVersion", k.Version)
	return s, nil
}

// ListedPeers is etcd's member list as a quorum last confirmed it, or as the adopted data had it.
func (m *Member) ListedPeers() []model.EtcdMember {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.members != nil || m.state.Membership == nil {
		return m.members
	}
	voters := m.state.Roster.Voters
	return slices.DeleteFunc(slices.Clone(m.state.Membership.Initial), func(e model.EtcdMember) bool {
		return len(voters) > 0 && !slices.Contains(voters, e.Name)
	})
}

// CheckNotWiped fails once a member's directory has been emptied under it, as by `kubeadm reset`.
func CheckNotWiped(dir string) error {
	_, err := os.Stat(layout(dir).own("lock"))
	return err
}
