//go:build linux

package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// advisedCommand finds the first command on a status page that would change anything.
func advisedCommand(page string) string {
	present, _, _ := strings.Cut(page, "\n  WHEN ")
	for _, quoted := range regexp.MustCompile("`(etcd-manager ([a-z-]+)[^`]*)`").FindAllStringSubmatch(present, -1) {
		if !slices.Contains([]string{"status", "doctor", "list-backups", "list-commands"}, quoted[2]) {
			return quoted[1]
		}
	}
	return ""
}

// statusPage is what an operator reads on a node.
func (s *soak) statusPage(ctx context.Context, n *machines.Node, c *cluster) (string, error) {
	page, err := n.Try(ctx, rig.Env(), s.Binary, "status", "--state-dir="+n.StateDir, "--cluster-name="+c.Name)
	if page != "" {
		return page, nil // The exit code only repeats the verdict.
	}
	return "", err
}

// paste runs a command line at a terminal of the node, and answers yes to any question.
func (s *soak) paste(n *machines.Node, command string) error {
	s.T.Helper()
	s.logf("  on %s the operator runs: %s", n.Name, command)
	ctx, cancel := context.WithTimeout(s.T.Context(), rig.Patience)
	defer cancel()
	path := "PATH=" + filepath.Dir(s.Binary) + ":" + os.Getenv("PATH")
	screen, err := n.Try(ctx, rig.Env(path), "sh", "-c", `echo y | script --quiet --return --command "$1" /dev/null`, "sh", command)
	if err != nil {
		return fmt.Errorf("`%s` printed %q: %w", command, strings.TrimSpace(screen), err)
	}
	return nil
}

// obey pastes a command, and waits for the end of the request that it makes.
func (s *soak) obey(n *machines.Node, c *cluster, command string) error {
	s.T.Helper()
	before := s.requests(c)
	err := s.paste(n, command)
	if err != nil && strings.Contains(err.Error(), "--backup-store is missing") {
		// The run has failed, and goes on only to show what else the advice does.
		s.T.Errorf("the advice does not work as printed: %v", err)
		err = s.paste(n, command+" --backup-store="+c.Store)
	}
	if err != nil {
		return err
	}
	s.awaitQueue(c, "the operator's request to end", func(model.Command) bool { return true })
	for _, r := range s.requests(c) {
		known := slices.ContainsFunc(before, func(old model.Command) bool { return old.ID == r.ID })
		if !known && r.Result != nil && r.Result.State == model.CommandFailed {
			return fmt.Errorf("`%s` failed: %s", command, r.Result.Message)
		}
	}
	return nil
}

func (s *soak) requests(c *cluster) (all []model.Command) {
	s.T.Helper()
	need.NoError(s.T, json.Unmarshal([]byte(c.Run("list-commands", "--json")), &all))
	return all
}

// awaitAdvice returns the command that a node's status advises, or "" if the status
// comes to be enough without one. The operator knows which machines are on, and so
// waits for those rather than declare them lost.
func (s *soak) awaitAdvice(n *machines.Node, c *cluster, on int, enough func(page string) bool) (command string) {
	s.T.Helper()
	rig.Await(s.T, func(ctx context.Context) (model.Status, error) {
		now, err := n.Status(ctx, c.Cluster)
		if err != nil {
			return now, err
		}
		page, err := s.statusPage(ctx, n, c)
		if err != nil {
			return now, err
		}
		command = advisedCommand(page)
		answering := len(slices.DeleteFunc(slices.Clone(now.Members), func(m model.MemberStatus) bool { return !m.Answers }))
		if answering < on || on == len(s.Nodes) && strings.Contains(command, "--lost") || command == "" && !enough(page) {
			return now, fmt.Errorf("%d of %d machines answer, and the status is:\n%s", answering, on, page)
		}
		return now, nil
	})
	return command
}

// mend does what a node's status advises for a cluster that is down.
func (s *soak) mend(n *machines.Node, c *cluster, on int) {
	s.T.Helper()
	serves := func(page string) bool { return !strings.Contains(page, c.Name+" is DOWN") }
	if command := s.awaitAdvice(n, c, on, serves); command != "" {
		need.NoError(s.T, s.obey(n, c, command))
	} else {
		s.logf("  %s serves, and its status advises nothing", c.Name)
	}
}

// checkRefounded waits for a new generation, which must start from just what the last held.
func (s *soak) checkRefounded(c *cluster, held state) {
	s.T.Helper()
	if err := c.load.holdsAll(); err != nil {
		s.T.Fatalf("in %s, %v", c.Name, err)
	}
	old := c.founded
	c.founded = c.Await(rig.Voters(c.spec.MemberCount), rig.That("there is a new generation", func(now model.Status) bool { return now.Generation != old.Generation }))
	if got := c.states.branchAt(held.revision); got.content != held.content {
		s.T.Fatalf("%s ended at %s, and goes on from %s", c.Name, held, got)
	}
	c.load.forget(old.ClusterID)
}
