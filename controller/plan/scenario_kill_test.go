package plan_test

import (
	"strings"
	"testing"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

// operation is something that takes a coordinator several steps.
type operation struct {
	name string
	// before leads to a cluster at rest, and start sets the operation off.
	before, start string
	generations   int // How many there are in the end.
}

const (
	threeMembers = "count 3\nversion 3.6.18\nadd a b c"
	fiveMembers  = "count 5\nversion 3.6.18\nadd a b c a b"
)

// TestCoordinatorDiesAtEveryStep kills the coordinator just after each step of each
// operation. It is either down for a while, or lost with its volume and succeeded
// by a blank member. No operator helps.
func TestCoordinatorDiesAtEveryStep(t *testing.T) {
	for _, op := range []operation{
		{"create", "", threeMembers, 1},
		{"restore", threeMembers, "write\nstore has-backup\nrestore-backup latest", 2},
		{"restore on blank disks", "store has-backup\n" + threeMembers, "restore-backup latest", 1},
		{"recover", fiveMembers, "write\nwipe n1 n2 n3\nstart n1 n2 n3\nrecover", 2},
		{"auto-recover", "auto-recover\n" + fiveMembers, "write\nwipe n1 n2 n3\nstart n1 n2 n3", 2},
		{"reset", threeMembers, "reset", 2},
		{"blank disk", fiveMembers, "wipe n3\nstart n3", 1},
		{"spare", fiveMembers + " c", "delete n3", 1},
		{"replace-member", fiveMembers, "replace-member n1", 1},
		{"remove-members", fiveMembers, "remove-members 3 n4 n5", 1},
		{"grow", threeMembers + " a b", "count 5", 1},
		{"shrink", fiveMembers, "count 3", 1},
		{"upgrade", threeMembers, "version 3.7.5", 1},
		{"downgrade", threeMembers, "version 3.5.37", 1},
		{"defrag", threeMembers, "defrag", 1},
		{"no space", threeMembers, "fill 1024\nwrite\ncompact 100", 1},
		{"corrupt", fiveMembers, "diverge n3", 1},
		{"CA change", threeMembers, "change-ca", 1},
		{"moved address", "address-urls\n" + fiveMembers, "move n3\nstart n3", 1},
	} {
		for _, fate := range []string{"crash", "delete"} {
			t.Run(op.name+"/"+fate, func(t *testing.T) {
				step := 1
				for op.survives(t, fate, step) {
					step++
				}
				if step == 1 {
					t.Error("the operation took no step")
				}
			})
		}
	}
}

// survives plays the operation once. It returns false if that has fewer steps.
func (op operation) survives(t *testing.T, fate string, fatalStep int) bool {
	w := newWorld(1)
	w.script(op.before)
	w.rest()
	var victim *node
	steps := 0
	w.onStep = func(n *node, _ plan.Step) {
		if victim != nil || !n.duties.Coordinates {
			return
		}
		steps++
		if steps == fatalStep {
			victim = n
			w.do(fate + " " + string(n.name))
		}
	}
	w.script(op.start)
	for round, down := 0, 0; round < 300; round++ {
		w.round()
		w.write()
		if victim != nil {
			down++
			if down == 20 {
				w.do(map[string]string{"crash": "start " + string(victim.name), "delete": "add c"}[fate])
			}
		}
		if (down > 20 || victim == nil && round > 20) && w.shortfall() == "" {
			break
		}
	}
	problem := w.violation + w.shortfall()
	if len(w.groups) != op.generations {
		problem += " a wrong number of generations"
	}
	for id, result := range w.store.done {
		if result.State != model.CommandSucceeded {
			problem += " the command " + string(id) + " failed"
		}
	}
	if problem != "" {
		t.Fatalf("killed at step %d: %s\n%s", fatalStep, problem, strings.Join(w.trace, "\n"))
	}
	return victim != nil
}
