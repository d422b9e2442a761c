package plan_test

import (
	"slices"
	"strings"
	"testing"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

func eachReport(change func(*model.Report)) func(*world, *node, *plan.Observation) {
	return func(_ *world, _ *node, o *plan.Observation) {
		for _, r := range o.Reports() {
			change(r)
		}
	}
}

func takeSilenceForDeletion(w *world, _ *node, o *plan.Observation) {
	o.Alive, o.Census.Deleted = nil, nil
	for _, n := range w.nodes {
		if o.Report(n.name) == nil {
			o.Census.Deleted = append(o.Census.Deleted, n.name)
		}
	}
}

// TestPlantedBugs shows that the random runs can fail: each check catches a bug
// that breaks its rule, and the same seed passes without the bug.
func TestPlantedBugs(t *testing.T) {
	if testing.Short() {
		t.Skip("the search takes long")
	}
	for _, planted := range []struct {
		rule, name string
		from       uint64 // The search starts here, to save time.
		bug        bug
	}{
		{"rule 1", "recovery prefers the shortest log", 224, bug{observe: eachReport(func(r *model.Report) {
			if p := r.Position; p != nil {
				r.Position = &model.LogPosition{Term: ^p.Term, Index: ^p.Index}
			}
		})}},
		{"rule 1", "recovery without the flag", 1, bug{observe: func(_ *world, _ *node, o *plan.Observation) { o.Policy.AutoRecover = true }}},
		{"rule 1", "a voter without data starts afresh", 98, bug{runs: func(_ *world, n *node) bool {
			if membership := n.state.Membership; membership != nil && n.disk.data == nil {
				forgetful := *membership
				forgetful.Started = false
				n.state.Membership = &forgetful
			}
			return n.state.Runs()
		}}},
		{"rule 2", "the marker and backups are overlooked", 1, bug{observe: func(_ *world, _ *node, o *plan.Observation) {
			o.Store.Created, o.Store.Backups.Newest = o.Store.Latest != nil, ""
		}}},
		{"rule 3", "silent members are left out of the agreement", 48, bug{observe: takeSilenceForDeletion}},
		{"rule 3", "a promise does not stop etcd", 1, bug{runs: func(_ *world, n *node) bool { return n.state.IsMember() && n.state.Fault == "" }}},
		{"rule 4", "data is given up without a quorum", 35, bug{plan: func(_ *world, o *plan.Observation, s *plan.Step) {
			if o.Self.State.Fault != "" {
				*s = plan.Step{Action: plan.Retire{}, Rule: model.RuleOwnData, Reason: "planted"}
			}
		}}},
		{"rule 6", "a restart skips the gate", 1, bug{noGate: true, plan: func(_ *world, o *plan.Observation, s *plan.Step) {
			if s.Rule == model.RuleHealth && o.Self.Etcd.IsLeader() {
				*s = plan.Step{Action: plan.Restart{Outage: plan.Outage{To: plan.To{On: []model.Name{o.Self.Name}}}}, Rule: model.RuleTrust, Reason: "planted"}
			}
		}}},
		{"rule 7", "a silent voter is taken for deleted", 1, bug{observe: takeSilenceForDeletion}},
		{"rule 8", "etcd waits for the store", 1, bug{runs: func(w *world, n *node) bool { return n.state.Runs() && (n.etcd != nil || !w.store.down) }}},
		{"at most once", "replace-member forgets whom it removed", 286, bug{observe: func(_ *world, _ *node, o *plan.Observation) {
			o.Store.Commands = slices.Clone(o.Store.Commands)
			for i, c := range o.Store.Commands {
				if cluster := o.Cluster(); cluster != nil && c.Kind == model.CommandReplaceMember && c.Result != nil {
					if m, found := cluster.Named(c.Members[0]); found && !m.Learner {
						o.Store.Commands[i].Result = &model.CommandResult{State: model.CommandRunning, Target: m.ID}
					}
				}
			}
		}}},
		{"revision", "a restore keeps the backup's revision", 8, bug{plan: func(_ *world, o *plan.Observation, s *plan.Step) {
			a, _ := s.Action.(plan.Accept)
			if g := a.Outcome.Generation; g != nil && g.Token == o.Nonce && g.Snapshot != nil {
				g.StartAbove = g.Snapshot.Revision
			}
		}}},
		{"rule 12", "a recovery leaves the store out", 1, bug{plan: func(_ *world, _ *plan.Observation, s *plan.Step) {
			if a, stages := s.Action.(plan.Stage); stages {
				a.Source.WithStore = false
				s.Action = a
			}
		}}},
		{"rule 12", "a minority does not look at the quorum's report", 1, bug{observe: func(_ *world, _ *node, o *plan.Observation) { o.Store.Report.Serving = false }}},
		{"rule 1", "founders whose disks were put back start afresh", 17, bug{observe: func(_ *world, _ *node, o *plan.Observation) { o.Store.FirstLatest = 0 }}},
		{"rule 12", "a store is anyone's", 1, bug{observe: func(w *world, _ *node, o *plan.Observation) {
			o.Store.Report.Cluster = w.policy.Cluster
			if o.Store.Owner != "" {
				o.Store.Owner = w.policy.Cluster
			}
		}}},
		{"liveness", "a changed CA goes unnoticed", 51, bug{observe: eachReport(func(r *model.Report) { r.TrustStale = false })}},
	} {
		t.Run(planted.rule+"/"+planted.name, func(t *testing.T) {
			t.Parallel()
			const limit = 2000
			for seed := planted.from; seed < planted.from+limit; seed++ {
				if w := randomRun(seed, planted.bug); strings.HasPrefix(w.violation, planted.rule+":") {
					if clean := randomRun(seed, bug{}); clean.violation != "" {
						t.Fatalf("seed %d fails without the bug too: %s", seed, clean.violation)
					}
					t.Logf("seed %d: %s", seed, w.violation)
					return
				}
			}
			t.Errorf("none of %d seeds caught it", limit)
		})
	}
}
