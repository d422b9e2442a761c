package rig

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/socket"
	"etcd-manager/test/need"
)

// StatusOf asks the daemon that uses a state directory about one cluster.
func StatusOf(ctx context.Context, stateDir, cluster string) (model.Status, error) {
	all, err := socket.Statuses(ctx, stateDir)
	for _, s := range all {
		if s.Cluster == cluster {
			return s, nil
		}
	}
	return model.Status{}, fmt.Errorf("no status of %s in %s: %w", cluster, stateDir, err)
}

// Condition says why a status is not the one awaited, or nil.
type Condition func(model.Status) error

// Await polls a status until it meets every condition.
func Await(t testing.TB, status func(context.Context) (model.Status, error), conditions ...Condition) (s model.Status) {
	t.Helper()
	// Each status costs a round of calls, so this is slower than need.Eventually's pace.
	pace := time.NewTicker(100 * time.Millisecond)
	defer pace.Stop()
	need.Eventually(t, Patience, "the cluster's status", func(ctx context.Context) (err error) {
		if s, err = status(ctx); err == nil {
			for _, condition := range conditions {
				if err = condition(s); err != nil {
					err = fmt.Errorf("%w; %s says %s: %s; %s %s", err, s.ReportedBy, s.Verdict, s.Summary, s.Current.Reason, s.Current.Error)
					break
				}
			}
		}
		if err != nil {
			<-pace.C
		}
		return err
	})
	return s
}

// That makes a condition of a test.
func That(what string, test func(model.Status) bool) Condition {
	return func(s model.Status) error {
		if !test(s) {
			return fmt.Errorf("not yet true: %s", what)
		}
		return nil
	}
}

// Voters wants exactly n voters, all healthy, and no learner.
func Voters(n int) Condition {
	return func(s model.Status) error {
		count := 0
		for _, m := range s.Members {
			if m.Role == model.RoleSpare {
				continue
			}
			count++
			if !m.Healthy || !m.Role.Votes() {
				return fmt.Errorf("%s is a %s: %s", m.Name, m.Role, m.Problem)
			}
		}
		if count != n {
			return fmt.Errorf("%d voters, not %d", count, n)
		}
		return nil
	}
}

// Healthy wants the verdict "healthy".
func Healthy() Condition {
	return That("the verdict is healthy", func(s model.Status) bool { return s.Verdict == model.Healthy })
}

// BackedUp wants a backup. History begins with the first one, which may come after health.
func BackedUp() Condition {
	return That("there is a backup", func(s model.Status) bool { return s.Backup.Newest != "" })
}

// Says wants the text in the current reason, a warning or a member's problem.
func Says(text string) Condition {
	return That("the status says "+text, func(s model.Status) bool {
		all := append([]string{s.Current.Reason, s.Current.Error, s.Backup.Error}, s.Warnings...)
		for _, m := range s.Members {
			all = append(all, m.Problem)
		}
		return strings.Contains(strings.Join(all, "\n"), text)
	})
}

// Member finds a row of a status, which is zero if there is none.
func Member(s model.Status, name model.Name) model.MemberStatus {
	for _, m := range s.Members {
		if m.Name == name {
			return m
		}
	}
	return model.MemberStatus{}
}

// IDs maps the voters' names to their member IDs.
func IDs(s model.Status) map[model.Name]model.MemberID {
	ids := map[model.Name]model.MemberID{}
	for _, m := range s.Members {
		if m.Role.Votes() {
			ids[m.Name] = m.ID
		}
	}
	return ids
}
