package plan

import (
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// The functions here say what an operator should type. The first command that they
// name is the one that loses least.

// mend names the commands that bring back a lost quorum.
func (p *planner) mend(l losses) string {
	if conflict := p.StoreConflict(); conflict != "" {
		return foreignAdvice(conflict)
	}
	lost := after(" ", lostFlags(l.silent))
	switch failed := p.failedRecovery(l); {
	case len(l.holders) == 0:
		return p.restoreAdvice(l.silent)
	case failed == nil:
		// Even doubtful data goes first: a recovery adds the store's writes to it, and
		// takes the store's alone if it is damaged beyond use.
		return "run `etcd-manager recover" + lost + "`"
	case failed.Cause == model.CauseMustChoose:
		return fmt.Sprintf("choose between the store's history, with `etcd-manager restore-backup latest%s`, and the survivor's, with `etcd-manager recover --survivor-only%[1]s`, since recover failed: %s", lost, failed.Message)
	case failed.Cause == model.CauseNoSurvivor:
		return fmt.Sprintf("%s, since recover failed: %s", p.restoreAdvice(l.silent), failed.Message)
	default:
		return fmt.Sprintf("mend why recover failed (%s) and repeat `etcd-manager recover%s`; if that cannot be done, %s", failed.Message, lost, p.restoreAdvice(l.silent))
	}
}

// failedRecovery returns the result of a recovery that would fail again, since it has
// tried all the data that there is now.
func (p *planner) failedRecovery(l losses) *model.CommandResult {
	c := p.Store.Recovery
	if c == nil || c.Result.Cause == "" {
		return nil
	}
	// A request names no generation while the store records none.
	unrecorded := c.Generation == "" && p.Store.Latest == nil
	if c.Generation != p.Token() && !unrecorded || slices.ContainsFunc(l.holders, func(n model.Name) bool { return !slices.Contains(c.Result.Tried, n) }) {
		return nil
	}
	return c.Result
}

func (p *planner) restoreAdvice(lost []model.Name) string {
	flags := after(" ", lostFlags(lost))
	switch {
	case !p.Store.Known || !p.Store.Surveyed:
		// That no backup is known must not send anyone to reset.
		return fmt.Sprintf("run `etcd-manager restore-backup latest%s`", p.restoreFlags(lost))
	case p.Store.Backups.Newest == "":
		return fmt.Sprintf("bring back the old volumes, or run `etcd-manager reset%s` to start empty", flags)
	}
	return fmt.Sprintf("run `etcd-manager restore-backup latest%s` (the newest backup is %s), or `etcd-manager reset%s` to start empty", p.restoreFlags(lost), p.Store.Backups.Newest, flags)
}

func foreignAdvice(conflict string) string {
	return "give this cluster its own --backup-store, since " + conflict
}
