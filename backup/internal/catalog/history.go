package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"etcd-manager/internal/model"
)

// A generation's backups are filed under its token until the cluster cannot be shown to
// go on from them. They then start another history: TOKEN.1, TOKEN.2 and so on where it
// is shown to have forked, and TOKEN.01, TOKEN.02 where nothing is shown either way. The
// first release reads both as numbers.

// place is what a history's token says.
type place struct {
	generation model.Token
	number     int64
	unproven   bool
}

func placeOf(history model.Token) place {
	if i := strings.LastIndexByte(string(history), '.'); i > 0 {
		if n := number(string(history[i+1:])); n > 0 {
			return place{history[:i], n, history[i+1] == '0'}
		}
	}
	return place{generation: history}
}

// GenerationOf is the generation to which a history belongs.
func GenerationOf(history model.Token) model.Token { return placeOf(history).generation }

// Label is how a history is shown: only a fork sets it apart from its generation.
func Label(history model.Token) model.Token {
	if p := placeOf(history); p.unproven {
		return p.generation
	}
	return history
}

// arrangeHistories lists each generation's histories, the live one last.
func (c *Catalog) arrangeHistories() {
	c.histories = map[model.Token][]model.Token{}
	seen := map[model.Token]bool{"": true}
	note := func(history model.Token) {
		if generation := placeOf(history).generation; !seen[history] {
			seen[history], c.histories[generation] = true, append(c.histories[generation], history)
		}
	}
	for _, s := range c.Snapshots {
		note(s.Token)
	}
	for _, s := range c.Damaged {
		note(s.Token)
	}
	for history := range c.Logs {
		note(history)
	}
	for _, all := range c.histories {
		slices.SortFunc(all, func(a, b model.Token) int {
			return cmp.Or(cmp.Compare(placeOf(a).number, placeOf(b).number), cmp.Compare(a, b))
		})
		// An unproven history starts at or after the end of the one before. If that one has
		// passed it since, then another manager had the proof, and went on there.
		for i := 1; i < len(all); i++ {
			before, _ := c.End(all[i-1])
			if own, _ := c.End(all[i]); placeOf(all[i]).unproven && before > own {
				all[i-1], all[i] = all[i], all[i-1]
			}
		}
	}
}

// Generations lists those that have backups, in no order.
func (c *Catalog) Generations() (all []model.Token) {
	for generation := range c.histories {
		all = append(all, generation)
	}
	return all
}

// History returns the token of a generation's live history.
func (c *Catalog) History(generation model.Token) model.Token {
	if all := c.histories[generation]; len(all) > 0 {
		return all[len(all)-1]
	}
	return generation
}

// NextHistory returns the token for a new history of a generation.
func (c *Catalog) NextHistory(generation model.Token, unproven bool) model.Token {
	var last int64
	for _, history := range c.histories[generation] {
		last = max(last, placeOf(history).number)
	}
	if unproven {
		return model.Token(fmt.Sprintf("%s.0%d", generation, last+1))
	}
	return model.Token(fmt.Sprintf("%s.%d", generation, last+1))
}

// previous is the history that came before one, or empty.
func (c *Catalog) previous(history model.Token) model.Token {
	all := c.histories[placeOf(history).generation]
	if i := slices.Index(all, history); i > 0 {
		return all[i-1]
	}
	return ""
}

// EndOf describes a history as one that was left behind. It is nil if it has no snapshot.
func (c *Catalog) EndOf(history model.Token) *model.Fork {
	newest, ok := c.NewestOf(history)
	if !ok {
		return nil
	}
	fork := &model.Fork{Backup: newest.Name}
	fork.Revision, fork.Time = c.Reach(newest)
	return fork
}

// Forks describes every history that the cluster has left behind.
func (c *Catalog) Forks() map[model.Token]*model.Fork {
	forks := map[model.Token]*model.Fork{}
	for _, all := range c.histories {
		for i, history := range all[:len(all)-1] {
			if fork := c.EndOf(history); fork != nil {
				own, next := placeOf(history), placeOf(all[i+1])
				fork.Unproven, forks[history] = next.unproven || next.number < own.number, fork
			}
		}
	}
	return forks
}

// LastFork returns the history of a generation that was last shown to have forked, or
// nil, and the oldest snapshot of the one that took its place.
func (c *Catalog) LastFork(generation model.Token) (fork *model.Fork, successor Snapshot) {
	all, forks := c.histories[generation], c.Forks()
	for i, history := range slices.Backward(all) {
		if fork := forks[history]; fork != nil && !fork.Unproven {
			if first := slices.IndexFunc(c.Snapshots, func(s Snapshot) bool { return s.Token == all[i+1] }); first >= 0 {
				successor = c.Snapshots[first]
			}
			return fork, successor
		}
	}
	return nil, successor
}
