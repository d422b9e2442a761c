package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// Gate says why a step is unsafe in the light of an observation, or nil. The planner
// passes every step through it, and so does a manager that is ordered to take one, with
// an observation of its own. A kind that it does not know is refused.
func Gate(o *Observation, s Step) error {
	switch a := s.Action.(type) {
	case AddLearner, Promote, Remove, UpdatePeerURLs, Compact, ClearAlarm, EnableDowngrade, CancelDowngrade:
		return gateLeader(o, s)
	case MoveLeader:
		return gateHandOver(o, s, a)
	case Restart:
		return cmp.Or(gateOutage(o, s, a.Outage), gateQuota(o, a))
	case Defragment:
		return gateOutage(o, s, a.Outage)
	case Retire:
		if !slices.ContainsFunc(o.Peers, func(p model.Report) bool { return p.Serves(o.Token()) }) {
			return errors.New("it may be the last copy, so it stays until a healthy quorum exists")
		}
	case Prune:
		if c := o.Cluster(); c == nil || len(c.Unready(0)) > 0 || o.agreementOpen() {
			return errors.New("data that was set aside stays until every voter is healthy")
		}
	case Serve:
		return gateServe(o, s)
	case Accept:
		return gateAccept(o, s, a)
	case ClaimStore, Record, WriteSpec, WriteQuota, Queue, ReportResult, Backup:
		if conflict := o.StoreConflict(); conflict != "" {
			return errors.New(conflict)
		}
	case Learn, Promise, Install, Join:
		// The member's own state checks these as it changes.
	case Wait, Stage, Condemn, Revive:
		// These delete nothing, and stop no etcd that serves.
	default:
		return fmt.Errorf("the gate does not know the step %.40q", s.Kind())
	}
	return nil
}

// agreementOpen reports whether a promise keeps any member's etcd stopped.
func (o *Observation) agreementOpen() bool {
	return len(o.Voting(func(v *model.Vote) bool { return v != nil && v.Terms.Hold })) > 0
}

// gateCurrent refuses a step that was planned for another time, or while the
// cluster is not ours to change.
func gateCurrent(o *Observation, s Step) (*Cluster, error) {
	c := o.Cluster()
	switch {
	case c == nil:
		return nil, errors.New("there is no quorum")
	case s.Base.Token() != o.Token() || s.Term != c.Witness.Etcd.Term:
		return nil, errors.New("the leader or the data has changed meanwhile")
	case o.agreementOpen():
		return nil, errors.New("a restore, recovery or reset is under way")
	}
	outside := o.OutsideVoters(c)
	// An operator may name such a voter for removal: its volume may be gone for good.
	if a, removes := s.Action.(Remove); removes && s.Command != nil {
		if m, _ := c.WithID(a.Member); slices.Contains(outside, m.Called()) {
			return c, nil
		}
	}
	if len(outside) > 0 {
		return nil, fmt.Errorf("%s may still be in charge of %s", o.predecessor(), model.JoinNames(outside))
	}
	return c, nil
}

// gateLeader checks a step that goes through the leader's etcd.
func gateLeader(o *Observation, s Step) error {
	c, err := gateCurrent(o, s)
	if err != nil {
		return err
	}
	if c.Witness != &o.Self || !o.Self.Etcd.IsLeader() {
		return errors.New("only the leader's manager changes the cluster")
	}
	switch a := s.Action.(type) {
	case AddLearner:
		if len(c.Learners) > 0 {
			return errors.New("another learner is still joining")
		}
	case UpdatePeerURLs:
		_, err = listed(c, a.Member)
	case Compact:
		if a.Revision > o.droppable() && !o.storeFailsFullDatabase() {
			return errors.New("the store does not have that history yet")
		}
	case Promote:
		err = gatePromote(c, a)
	case Remove:
		err = gateRemove(o, c, a)
	}
	return err
}

// gateHandOver takes the quorum's word for who leads: a leader with a slow disk may not
// answer its own manager in time.
func gateHandOver(o *Observation, s Step, a MoveLeader) error {
	c, err := gateCurrent(o, s)
	switch {
	case err != nil:
		return err
	case !o.leadsHere(c) && (c.Witness != &o.Self || !o.Self.Etcd.IsLeader()):
		return errors.New("only the leader's manager hands over leadership")
	}
	return healthy(c, a.Member)
}

// gateQuota refuses a lower quota under which the member's file would be full at once.
func gateQuota(o *Observation, a Restart) error {
	for _, r := range o.Reports() {
		if slices.Contains(a.On, r.Name) && a.Quota > 0 && a.Quota < r.Quota && (r.Etcd == nil || r.Etcd.DBSize >= ceiling(a.Quota)) {
			return fmt.Errorf("the database of %s may not fit that quota", r.Name)
		}
	}
	return nil
}

func listed(c *Cluster, id model.MemberID) (Member, error) {
	m, found := c.WithID(id)
	if !found {
		return m, fmt.Errorf("%s is not a member", id)
	}
	return m, nil
}

func healthy(c *Cluster, id model.MemberID) error {
	m, err := listed(c, id)
	if err == nil && !m.Healthy {
		return fmt.Errorf("%s is not healthy", m.Called())
	}
	return err
}

// gatePromote wants more than an answer from a learner on which the new quorum would rest. One that
// is cut off goes on naming its last leader, but misses the entries since. The leader's report is the older.
func gatePromote(c *Cluster, a Promote) error {
	if err := healthy(c, a.Member); err != nil {
		return err
	}
	m, _ := c.WithID(a.Member)
	learner, leader, unready := m.Report.Etcd, c.Witness.Etcd, c.Unready(0)
	needed := len(c.Voters)-len(unready) < model.Quorum(len(c.Voters)+1)
	if learner.Leader != leader.Leader || needed && learner.Committed < leader.Committed {
		return fmt.Errorf("%s may be cut off from the leader", m.Called())
	}
	return gateVoters(c, len(c.Voters)+1, unready)
}

func gateRemove(o *Observation, c *Cluster, a Remove) error {
	m, err := listed(c, a.Member)
	switch unready := c.Unready(a.Member); {
	case err != nil:
		return err
	case m.ID == o.Self.Etcd.ID:
		return errors.New("the leader must hand over before it is removed")
	case m.Learner:
		return nil
	case !a.Repair && len(unready) > 0:
		return notHealthy(unready)
	default:
		return gateVoters(c, len(c.Voters)-1, unready)
	}
}

// gateVoters checks a change that leaves so many voters, of which some are unready.
func gateVoters(c *Cluster, voters int, unready []model.Name) error {
	if voters-len(unready) < model.Quorum(voters) {
		return costsQuorum(unready)
	}
	// Founding fences off the last known voters. That is sound if any majority
	// knows them to within one change, so each change waits until one does.
	current, know := c.Witness.Etcd.VoterNames(), 0
	for _, m := range c.Voters {
		if m.Healthy && slices.Equal(m.Report.State.Roster.Voters, current) {
			know++
		}
	}
	if know < model.Quorum(len(c.Voters)) {
		return errors.New("too few managers have noted the current voters")
	}
	return nil
}

// gateOutage checks a step that takes one member out of service for a moment.
func gateOutage(o *Observation, s Step, a Outage) error {
	c, err := gateCurrent(o, s)
	if err != nil {
		return err
	}
	m, found := c.WithID(a.Member)
	if !found || !slices.Equal(a.On, []model.Name{m.Called()}) {
		return fmt.Errorf("%s is not a member", model.JoinNames(a.On))
	}
	for _, other := range c.Members() {
		if other.ID != m.ID && other.Report != nil && other.Report.Busy != "" {
			return errors.New(model.BusyWith(other.Called(), other.Report.Busy))
		}
	}
	unready := c.Unready(m.ID)
	// A running etcd that looks unhealthy may be slow, and still part of the quorum.
	down := m.Report != nil && !m.Report.Process.Running && !m.Healthy
	switch {
	case len(unready) == 0 || a.Repair && down:
		return nil
	case !a.Repair:
		return notHealthy(unready)
	case len(c.Voters)-1-len(unready) < model.Quorum(len(c.Voters)):
		return costsQuorum(unready)
	}
	return nil
}

func costsQuorum(unready []model.Name) error {
	return fmt.Errorf("that would cost quorum, since %s cannot be counted on", model.JoinNames(unready))
}

func notHealthy(names []model.Name) error {
	return fmt.Errorf("this waits until every voter is healthy, and %s is not", model.JoinNames(names))
}

// gateAccept is an acceptor's own check of a proposal.
func gateAccept(o *Observation, s Step, a Accept) error {
	g := a.Outcome.Generation
	if g == nil || g.Token == s.Base.Token() {
		return nil
	}
	self := &o.Self
	if g.Origin == model.FromNothing && g.Command == "" && (self.HasData || self.SetAside || self.State.Membership != nil) {
		return fmt.Errorf("%s holds etcd data, so no empty cluster is created", self.Name)
	}
	// Whatever is chosen is then held by a majority, and outlives its proposer.
	if slices.Contains(a.On, self.Name) && !self.Holds(g.Snapshot) {
		return fmt.Errorf("%s does not hold the snapshot yet", self.Name)
	}
	return nil
}
