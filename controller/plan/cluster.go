package plan

import (
	"cmp"
	"slices"

	"etcd-manager/internal/model"
)

// Member is an entry of etcd's member list, joined to its manager's report.
type Member struct {
	model.EtcdMember
	Report *model.Report // Nil if its manager did not answer.
	// Healthy means that its manager vouches for it: a voter is part of the
	// quorum, and a learner answers.
	Healthy bool
}

// Called is the name by which people know the member.
func (m Member) Called() model.Name {
	if m.Report != nil && m.Name == "" {
		return m.Report.Name
	}
	return m.Label()
}

// Cluster is a generation that has a quorum, as one observation shows it.
type Cluster struct {
	Witness  *model.Report
	Voters   []Member // In name order.
	Learners []Member
}

// Cluster returns the running cluster, or nil if no quorum is in sight.
func (o *Observation) Cluster() *Cluster {
	w := o.Witness()
	if w == nil {
		return nil
	}
	c := &Cluster{Witness: w}
	for _, e := range w.Etcd.Members {
		m := Member{EtcdMember: e, Report: o.reportOf(e)}
		if r := m.Report; r != nil && r.Etcd != nil && r.Etcd.ID == e.ID {
			m.Healthy = r.Serves(o.Token()) || e.Learner && r.State.Runs()
		}
		if e.Learner {
			c.Learners = append(c.Learners, m)
		} else {
			c.Voters = append(c.Voters, m)
		}
	}
	slices.SortFunc(c.Voters, func(a, b Member) int { return cmp.Compare(a.Called(), b.Called()) })
	return c
}

func (o *Observation) reportOf(e model.EtcdMember) *model.Report {
	if e.Name != "" {
		return o.Report(e.Name)
	}
	for _, r := range o.Reports() {
		if model.SharesURL(r.PeerURLs, e.PeerURLs) {
			return r
		}
	}
	return nil
}

// Members lists the voters and then the learners.
func (c *Cluster) Members() []Member { return slices.Concat(c.Voters, c.Learners) }

// Find returns the first member that matches.
func (c *Cluster) Find(match func(Member) bool) (Member, bool) {
	for _, m := range c.Members() {
		if match(m) {
			return m, true
		}
	}
	return Member{}, false
}

// Named returns the member that people know by the name.
func (c *Cluster) Named(name model.Name) (Member, bool) {
	return c.Find(func(m Member) bool { return m.Called() == name })
}

// WithID returns the member that etcd knows by the ID.
func (c *Cluster) WithID(id model.MemberID) (Member, bool) {
	return c.Find(func(m Member) bool { return m.ID == id })
}

// Unready names the voters, other than except, that cannot be counted on now.
func (c *Cluster) Unready(except model.MemberID) (names []model.Name) {
	for _, m := range c.Voters {
		if m.ID != except && (!m.Healthy || m.Report.Busy != "") {
			names = append(names, m.Called())
		}
	}
	return names
}
