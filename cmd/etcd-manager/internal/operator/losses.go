package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// Weigh learns how far the store's backups reach, for Check and Losses. A failure is
// kept and shown: it is the coordinator that must not go on without knowing.
func (c *Cluster) Weigh(ctx context.Context, repo *backup.Repository) {
	holdings, err := repo.Holdings(ctx)
	c.stored, c.storedError = holdings.Spans[c.generation()], err
}

// held is the highest revision that the last report shows on members that are not left out.
func (c *Cluster) held(leftOut []model.Name) (revision int64) {
	if c.status == nil || c.Latest != nil && c.Latest.Token != c.status.Generation {
		return 0
	}
	for _, m := range c.status.Members {
		if !slices.Contains(leftOut, m.Name) {
			revision = max(revision, m.Revision)
		}
	}
	return revision
}

// reached is the highest revision that the cluster is known to have had.
func (c *Cluster) reached() int64 { return max(c.held(nil), c.stored.To) }

func (c *Cluster) moment(t time.Time) string {
	return fmt.Sprintf("%s (%s ago)", t.UTC().Format(time.RFC3339), text.Age(c.now.Sub(t)))
}

// Losses says, a sentence a line, what a command gives up. The point is a restore's.
func (c *Cluster) Losses(command model.Command, point backup.Resolved) (lines []string) {
	switch command.Kind {
	case model.CommandRestore:
		lines = []string{"restore-backup replaces all of the cluster's data.", c.lostByRestore(point)}
	case model.CommandRecover:
		lines = []string{"recover starts the cluster again from the best member that survives.", c.lostByRecovery(command)}
	case model.CommandReset:
		lines = []string{"reset starts a new, EMPTY cluster. Every key is lost" + c.UpToNow() + "."}
	default:
		lines = []string{fmt.Sprintf("replace-member gives up the copy on %s. No write is lost%s, while the other voters keep theirs; until it votes again, the cluster has one voter fewer.",
			model.JoinNames(command.Members), c.UpToNow())}
	}
	lines = append(lines, c.state(command.Lost)...)
	if command.LostAll {
		lines = append(lines, "You declare every old member gone for good: any that are still running elsewhere could serve a second cluster.")
	} else if len(command.Lost) > 0 {
		lines = append(lines, fmt.Sprintf("You declare %s gone for good: one that is still running elsewhere could serve a second cluster.", model.JoinNames(command.Lost)))
	}
	return append(lines, "Backups are kept, and data that is given up is moved aside on its disk.")
}

// UpToNow is a clause that says how far the cluster's writes reach, or is empty.
func (c *Cluster) UpToNow() string {
	switch {
	case c.reached() == 0:
		return ""
	case c.stored.To == c.reached():
		return fmt.Sprintf(", up to revision %d of %s and any later", c.stored.To, c.moment(c.stored.Time))
	}
	return fmt.Sprintf(", up to revision %d of %s and any later", c.reached(), c.moment(c.status.Time))
}

func (c *Cluster) lostByRestore(point backup.Resolved) string {
	since := "Every write since " + c.moment(point.Time) + " is lost"
	switch reached := c.reached(); {
	case reached == 0:
		return since + ". How many revisions that is cannot be told."
	case point.Revision == 0 || c.Latest != nil && point.Revision < c.Latest.StartAbove:
		// A restore raises the revision, so the difference would count writes that never were.
		return fmt.Sprintf("%s, up to revision %d and any later.", since, reached)
	case point.Revision >= reached:
		return fmt.Sprintf("%s. None is known after revision %d.", since, point.Revision)
	case !point.Point.Until.IsZero():
		return fmt.Sprintf("%s: up to %s, and any later.", since, revisions(point.Revision, reached))
	default:
		return fmt.Sprintf("%s: %s, and any later.", since, revisions(point.Revision, reached))
	}
}

func (c *Cluster) lostByRecovery(command model.Command) string {
	const others = "Any later write, which reached only the missing members, is lost."
	switch survivor := c.held(command.Lost); {
	case survivor == 0 && command.SurvivorOnly:
		return "How far that member reaches is not known. With --survivor-only, any write that it lacks is lost, even if the store holds it."
	case survivor == 0:
		return "How far that member reaches is not known. Any write that neither it nor the store holds is lost."
	case c.stored.To <= survivor:
		return fmt.Sprintf("It keeps the writes up to revision %d, as of %s. %s", survivor, c.moment(c.status.Time), others)
	case command.SurvivorOnly:
		return fmt.Sprintf("With --survivor-only it gives up what only the store holds: %s, written up to %s. %s", revisions(survivor, c.stored.To), c.moment(c.stored.Time), others)
	default:
		return fmt.Sprintf("From the store it adds %s, written up to %s. %s", revisions(survivor, c.stored.To), c.moment(c.stored.Time), others)
	}
}

// revisions describes those after one, up to another.
func revisions(after, upTo int64) string {
	return fmt.Sprintf("%s (%d to %d)", text.Count(int(upTo-after), "revision"), after+1, upTo)
}

// state describes what the members and the store hold.
func (c *Cluster) state(lost []model.Name) (lines []string) {
	if c.status == nil {
		lines = append(lines, "What the members hold cannot be told, since "+c.noStatus+".")
	} else {
		lines = append(lines, fmt.Sprintf("In %s, cluster %s was %s:", c.lastReport(), c.status.Cluster, c.status.Verdict))
		for _, m := range c.status.Members {
			lines = append(lines, fmt.Sprintf("  %s: %s", m.Name, holding(m, slices.Contains(lost, m.Name))))
		}
		if b := c.status.Backup; b.Newest != "" {
			lines = append(lines, fmt.Sprintf("The newest backup was %s.", b.Newest))
		}
	}
	switch {
	case c.storedError != nil:
		lines = append(lines, fmt.Sprintf("How far the store reaches cannot be told: %v", c.storedError))
	case c.stored.To > 0:
		lines = append(lines, fmt.Sprintf("The store reaches revision %d, of %s.", c.stored.To, c.moment(c.stored.Time)))
	}
	return lines
}

// SpecLosses says what a smaller cluster or an older etcd gives up. It is empty for
// any other change. No version means the built-in one.
func (c *Cluster) SpecLosses(spec model.Spec, builtIn model.Version) (lines []string) {
	count, running := c.Spec.MemberCount, c.Spec.EtcdVersion
	if c.status != nil {
		voters := 0
		for _, m := range c.status.Members {
			if m.Role.Votes() {
				voters++
			}
			if m.Version.Compare(running) > 0 {
				running = m.Version
			}
		}
		count = max(count, voters)
	}
	if running.IsZero() && !c.SpecMissing {
		running = builtIn
	}
	if spec.MemberCount < count && spec.MemberCount != c.Spec.MemberCount {
		lines = append(lines, fmt.Sprintf("The cluster shrinks from %d voters to %d: it gives up the data of %s, and then survives the loss of %s.",
			count, spec.MemberCount, text.Count(count-spec.MemberCount, "member"), text.Count(spec.MemberCount-model.Quorum(spec.MemberCount), "voter")))
	}
	if target := cmp.Or(spec.EtcdVersion, builtIn); target.Compare(running) < 0 && spec.EtcdVersion != c.Spec.EtcdVersion {
		lines = append(lines, fmt.Sprintf("The cluster goes down from etcd %s to %s, and every member restarts.", running, target))
		if target.CompareMinor(running) < 0 {
			lines = append(lines, fmt.Sprintf("Backups of etcd %s cannot be restored while the spec is older.", running.Series()))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return append(append(lines, "No write is lost"+c.UpToNow()+"."), c.state(nil)...)
}

func holding(m model.MemberStatus, lost bool) string {
	what := "holds data"
	switch {
	case !m.Answers:
		what = "does not answer"
	case !m.HasData:
		what = "holds no data"
	case m.Revision > 0:
		what += fmt.Sprintf(" up to revision %d", m.Revision)
	}
	if m.DBSize > 0 {
		what += " (" + text.Size(m.DBSize) + ")"
	}
	if lost {
		what += "; named as lost"
	}
	return what
}
