package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	// reportLag is how long a coordinator may go on reporting a quorum that has just gone.
	reportLag = 3 * time.Second
	// watchSlack is how long beyond the silence a store may fail to answer.
	watchSlack = 30 * time.Second
)

// AwaitSilence refuses a command that would overrule a quorum which still reports. A
// cluster that has just died leaves a good report too, so it watches for the next one.
// It calls waiting first, if it has to wait at all.
func (c *Cluster) AwaitSilence(ctx context.Context, command model.Command, waiting func(limit time.Duration)) error {
	if c.status == nil || !overrules(command, *c.status) {
		return nil
	}
	waiting(silence(*c.status))
	if err := c.Files.AskForReports(ctx, *c.status); err != nil {
		return unknownQuorum(err)
	}
	start := time.Now()
	watch, cancel := context.WithTimeout(ctx, reportLag+model.Protocol(0).QuorumSilence()+watchSlack)
	defer cancel()
	var lastError error
	for since := start; wait.For(watch, pollInterval) == nil; {
		asked := time.Now()
		report, err := c.Files.Status(watch)
		if err != nil {
			if watch.Err() == nil || lastError == nil {
				lastError = err
			}
			continue
		}
		renewed := !report.Time.Equal(c.status.Time) || report.ReportedBy != c.status.ReportedBy
		c.status, c.now = &report, time.Now()
		switch {
		case !overrules(command, report), !renewed && asked.Sub(since) >= silence(report):
			return nil
		case renewed && asked.Sub(start) > reportLag:
			return c.stillServes(command)
		case renewed:
			if err := c.Files.AskForReports(watch, report); err != nil {
				return unknownQuorum(err)
			}
			since = time.Now()
		}
	}
	return unknownQuorum(errors.Join(watch.Err(), lastError))
}

func unknownQuorum(cause error) error {
	return fmt.Errorf("whether the cluster has a quorum is not known, so nothing was changed: %w", cause)
}

// overrules reports whether a command takes for gone what a report shows to serve.
func overrules(command model.Command, report model.Status) bool {
	return report.Verdict != model.Down && (command.Kind == model.CommandRecover || command.LostAll || len(servingAmong(command.Lost, report)) > 0)
}

func servingAmong(names []model.Name, report model.Status) (serving []model.Name) {
	for _, m := range report.Members {
		if m.Role.Votes() && m.Healthy && slices.Contains(names, m.Name) {
			serving = append(serving, m.Name)
		}
	}
	return serving
}

// silence is longer for a report in which no voter is missing, which is renewed as rarely as ever.
func silence(report model.Status) time.Duration {
	if slices.ContainsFunc(report.Members, func(m model.MemberStatus) bool { return m.Role.Votes() && !m.Answers }) {
		return report.Protocol.QuorumSilence()
	}
	return model.Protocol(0).QuorumSilence()
}

func (c *Cluster) stillServes(command model.Command) error {
	fact := fmt.Sprintf("cluster %s still has a quorum, as %s has just reported", c.status.Cluster, c.status.ReportedBy)
	if serving := servingAmong(command.Lost, *c.status); len(serving) > 0 {
		fact += fmt.Sprintf(", and %s of --lost serve in it", model.JoinNames(serving))
	}
	if command.LostAll {
		return fmt.Errorf("%s: its members are not lost, so nothing was changed; to rehearse, use a copy of the store", fact)
	}
	if command.Kind != model.CommandRecover {
		return fmt.Errorf("%s: nothing was changed; leave out of --lost the members that serve", fact)
	}
	return fmt.Errorf("%s: recover would lose its writes, so nothing was changed; mend the network or the members that are away", fact)
}
