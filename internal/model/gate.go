package model

import (
	"errors"
	"fmt"
	"slices"
)

// Gate says why a step is unsafe in the light of an observation, or nil. The
// planner passes every step through it, and so does the manager that carries the
// step out, with an observation of its own. Votes are checked by State.Apply.
func Gate(o *Observation, s Step) error {
	switch s.Kind {
	case StepAddLearner, StepPromote, StepRemove, StepUpdateURLs, StepMoveLeader, StepDisarm, StepEnableDowngrade, StepCancelDowngrade:
		return gateMembership(o, s)
	case StepRestart, StepDefrag:
		return gateOutage(o, s)
	case StepRetire:
		if !slices.ContainsFunc(o.Peers, func(p Report) bool { return p.Serves(o.Token()) }) {
			return errors.New("it may be the last copy, so it stays until a healthy quorum exists")
		}
	case StepAccept:
		return gateAccept(o, s)
	case StepClaim, StepRecord, StepWriteSpec, StepQueue, StepReport, StepBackup:
		if conflict := o.StoreConflict(); conflict != "" {
			return errors.New(conflict)
		}
	}
	return nil
}

// gateCurrent refuses a step that was planned for another time, or while the
// cluster is not ours to change.
func gateCurrent(o *Observation, s Step) (*Cluster, error) {
	c := o.Cluster()
	switch {
	case c == nil:
		return nil, errors.New("there is no quorum")
	case s.Base.Token() != o.Token() || s.Term != c.Witness.Etcd.Term:
		return nil, errors.New("the request is of another generation or term")
	case len(o.Voting(func(v *Vote) bool { return v != nil && v.Terms.Hold })) > 0:
		return nil, errors.New("an agreement on the next generation is open")
	}
	// An operator may name a stranger for removal: its volume may be gone for good.
	strangers := o.Strangers(c)
	if m, _ := c.WithID(s.Member); len(strangers) > 0 && (s.Command == nil || s.Kind != StepRemove || !slices.Contains(strangers, m.Called())) {
		return nil, fmt.Errorf("kOps' etcd-manager may still be in charge of %s", JoinNames(strangers))
	}
	return c, nil
}

func gateMembership(o *Observation, s Step) error {
	c, err := gateCurrent(o, s)
	if err != nil {
		return err
	}
	if c.Witness != &o.Self || !o.Self.Etcd.IsLeader() {
		return errors.New("only the leader's manager changes the cluster")
	}
	m, found := c.WithID(s.Member)
	switch {
	case s.Kind == StepAddLearner && len(c.Learners) > 0:
		return errors.New("another learner is still joining")
	case s.Member != 0 && !found:
		return fmt.Errorf("%s is not a member", s.Member)
	case (s.Kind == StepPromote || s.Kind == StepMoveLeader) && !m.Healthy:
		return fmt.Errorf("%s is not healthy", m.Called())
	case s.Kind == StepPromote:
		return gateVoters(c, s, len(c.Voters)+1, len(c.Voters)+1-len(c.Unready(0)))
	case s.Kind == StepRemove && m.ID == o.Self.Etcd.ID:
		return errors.New("the leader must hand over before it is removed")
	case s.Kind == StepRemove && !m.Learner:
		if unready := c.Unready(m.ID); !s.Repair && len(unready) > 0 {
			return notHealthy(unready)
		}
		return gateVoters(c, s, len(c.Voters)-1, len(c.Voters)-1-len(c.Unready(m.ID)))
	}
	return nil
}

// gateVoters checks a change that leaves so many voters, so many of them ready.
func gateVoters(c *Cluster, s Step, voters, ready int) error {
	if ready < Quorum(voters) {
		return costsQuorum(c.Unready(s.Member))
	}
	// Founding fences off the last known voters. That is sound if any majority
	// knows them to within one change, so each change waits until one does.
	current, know := c.Witness.Etcd.VoterNames(), 0
	for _, m := range c.Voters {
		if m.Healthy && slices.Equal(m.Report.State.Roster.Voters, current) {
			know++
		}
	}
	if know < Quorum(len(c.Voters)) {
		return errors.New("too few managers have noted the current voters")
	}
	return nil
}

// gateOutage checks a step that takes one member out of service for a moment.
func gateOutage(o *Observation, s Step) error {
	c, err := gateCurrent(o, s)
	if err != nil {
		return err
	}
	m, found := c.WithID(s.Member)
	if !found || !slices.Equal(s.On, []Name{m.Called()}) {
		return fmt.Errorf("%s is not a member", JoinNames(s.On))
	}
	for _, other := range c.Members() {
		if other.ID != m.ID && other.Report != nil && other.Report.Busy != "" {
			return errors.New(BusyWith(other.Called(), other.Report.Busy))
		}
	}
	unready := c.Unready(m.ID)
	// A running etcd that looks unhealthy may be slow, and still part of the quorum.
	down := m.Report != nil && !m.Report.Process.Running && !m.Healthy
	switch {
	case len(unready) == 0 || s.Repair && down:
		return nil
	case !s.Repair:
		return notHealthy(unready)
	case len(c.Voters)-1-len(unready) < Quorum(len(c.Voters)):
		return costsQuorum(unready)
	}
	return nil
}

func costsQuorum(unready []Name) error {
	return fmt.Errorf("that would cost quorum, since %s cannot be counted on", JoinNames(unready))
}

func notHealthy(names []Name) error {
	return fmt.Errorf("upkeep waits for full health, which %s lacks", JoinNames(names))
}

// gateAccept is an acceptor's own check of a proposal.
func gateAccept(o *Observation, s Step) error {
	g := s.Outcome.Generation
	if g == nil || g.Token == s.Base.Token() {
		return nil
	}
	self := &o.Self
	if g.Origin == FromNothing && g.Command == "" && (self.HasData || self.SetAside || self.State.Seat != nil) {
		return fmt.Errorf("%s holds etcd data, so no empty cluster is created", self.Name)
	}
	// Whatever is chosen is then held by a majority, and outlives its proposer.
	if slices.Contains(s.On, self.Name) && !self.Holds(g.Snapshot) {
		return fmt.Errorf("%s does not hold the snapshot yet", self.Name)
	}
	return nil
}
