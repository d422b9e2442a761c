package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/backup/undelete"
	"etcd-manager/cmd/etcd-manager/internal/browse"
	"etcd-manager/internal/kube"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// objectsPlan is a plan, with what is needed to talk about it.
type objectsPlan struct {
	*undelete.Plan
	browser *browse.Browser
	// what is the selection as arguments.
	what    string
	finding undelete.Finding
}

func (r *restoreObjects) plan(args []string) (*objectsPlan, error) {
	b, done, err := r.what.open(r.cmd, r.g, args)
	defer done()
	if err != nil {
		return nil, err
	}
	backups := undelete.Backups{Timeline: b.Timeline, Catalog: b.Catalog, Keyring: b.Viewer.Keyring}
	if backups.Now, err = b.At(r.cmd.Context(), backup.Request{}); err != nil {
		return nil, err
	}
	p, gather := &objectsPlan{browser: b}, r.gather
	if r.undo != "" {
		gather = r.gatherUndo
	}
	facts, err := gather(p, backups)
	if err == nil {
		p.Plan, err = undelete.Make(facts)
	}
	return p, err
}

func (r *restoreObjects) gather(p *objectsPlan, backups undelete.Backups) (facts undelete.Facts, err error) {
	ctx, b := r.cmd.Context(), p.browser
	wish, at := undelete.Wish{Namespace: b.Query.Namespace, Overwrite: r.overwrite}, backups.Now
	if r.moment.given() {
		if at, err = b.At(ctx, r.moment.Request); err != nil {
			return facts, err
		}
		wish.At = &at
	}
	if wish.Selection, err = b.Select(ctx, at); err != nil {
		return facts, err
	}
	p.what = wish.Selection.String()
	facts, p.finding, err = backups.Gather(ctx, wish)
	if err != nil && !errors.Is(err, undelete.ErrNothingFound) {
		return facts, err
	}
	// A name that matches nothing is a mistake, even beside others that do.
	search := wish.Selection.Search()
	for key := range facts.Past {
		search.See(key)
	}
	if err == nil && search.Err() == nil {
		return facts, nil
	}
	unmatched := b.Timeline.Keys(ctx, at, history.Filter{}, func(e history.Entry) error { search.See(e.Key); return nil })
	switch {
	case unmatched != nil:
		return facts, unmatched
	case search.Err() != nil:
		return facts, fmt.Errorf("%w\n%s lists what was deleted", search.Err(), p.commandOf("history", "--deleted"))
	case err != nil:
		return facts, fmt.Errorf("no deletion of %s was found: give --to-time, and --overwrite for what was changed; %s lists the changes", p.what, p.commandOf("history", p.what))
	}
	return facts, nil
}

func (r *restoreObjects) gatherUndo(p *objectsPlan, backups undelete.Backups) (undelete.Facts, error) {
	ctx, id := r.cmd.Context(), model.CommandID(strings.TrimSpace(r.undo))
	script, err := undelete.LoadScript(ctx, p.browser.Repository, r.cluster.Files, id)
	if err != nil {
		return undelete.Facts{}, err
	}
	if pending, err := r.cluster.Files.Pending(ctx, model.Command{ID: id}); err != nil {
		return undelete.Facts{}, err
	} else if pending {
		return undelete.Facts{}, fmt.Errorf("%s has not ended: wait for it, or withdraw it with `etcd-manager delete-command %[1]s`", id)
	}
	outcome, err := undelete.LoadOutcome(ctx, r.cluster.Files, id)
	if err != nil {
		return undelete.Facts{}, err
	}
	p.what, backups.Catalog = "--undo "+string(id), kube.NewCatalog(script.EtcdPrefix)
	return backups.GatherUndo(ctx, script, outcome, r.overwrite)
}

func (p *objectsPlan) command(words ...string) string {
	return p.commandOf("restore-objects", words...)
}

// commandOf writes advice that reads the same files as this command.
func (p *objectsPlan) commandOf(verb string, words ...string) string {
	return "`etcd-manager " + strings.Join(slices.Concat([]string{verb}, words, p.browser.Flags), " ") + "`"
}

func (p *objectsPlan) print(w io.Writer, g *globals) {
	for _, source := range p.Sources {
		g.say(w, fmt.Sprintf("From %s:", source))
	}
	verbs := map[undelete.Action]string{undelete.Create: "put back ", undelete.Overwrite: "overwrite", undelete.Remove: "remove   "}
	var notes, skips listing
	counts := map[undelete.Action]int{}
	for _, e := range p.Entries {
		switch counts[e.Action]++; {
		case e.Action.Writes() && e.Reason != "":
			fmt.Fprintf(w, "  %s  %s (%s)\n", verbs[e.Action], e.Name, e.Reason)
		case e.Action.Writes():
			fmt.Fprintf(w, "  %s  %s\n", verbs[e.Action], e.Name)
		case e.Action != undelete.Unchanged:
			skips.add(e.Reason, e.Name)
		}
		for _, note := range e.Notes {
			notes.add(note, e.Name)
		}
	}
	for _, reason := range skips.order {
		g.say(w, "Skipped: "+reason)
		for _, name := range skips.names[reason] {
			fmt.Fprintf(w, "  %s\n", name)
		}
	}
	for _, note := range notes.order {
		g.say(w, fmt.Sprintf("Note on %s: %s.", few(notes.names[note]), note))
	}
	if p.finding.Coarse {
		g.say(w, "Note: no change log covers the deletion, so this is the last snapshot before it.")
	}
	if key := p.finding.EarlierKey; key != "" {
		g.say(w, fmt.Sprintf("Note: %s was deleted earlier, and stays deleted. %s starts from before that.",
			p.browser.Catalog.Describe(key), p.command(p.what, p.browser.Timeline.Flags(p.finding.Earlier, "to"))))
	}
	summary := fmt.Sprintf("%d to put back, %d to overwrite", counts[undelete.Create], counts[undelete.Overwrite])
	if n := counts[undelete.Remove]; n > 0 {
		summary += fmt.Sprintf(", %d to remove", n)
	}
	fmt.Fprintf(w, "%s, %d skipped, %d unchanged.\n", summary, counts[undelete.Leave]+counts[undelete.Skip], counts[undelete.Unchanged])
}

// listing groups names under sentences, in the order in which those first came.
type listing struct {
	order []string
	names map[string][]string
}

func (l *listing) add(sentence, name string) {
	if l.names == nil {
		l.names = map[string][]string{}
	}
	if l.names[sentence] == nil {
		l.order = append(l.order, sentence)
	}
	l.names[sentence] = append(l.names[sentence], name)
}

func few(names []string) string {
	const shown = 3
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %s", strings.Join(names[:shown], ", "), text.Count(len(names)-shown, "other"))
}

// objectsReport is what --json prints.
type objectsReport struct {
	DryRun  bool             `json:"dryRun"`
	From    []history.Point  `json:"from,omitempty"`
	Objects []undelete.Entry `json:"objects"`
	ID      model.CommandID  `json:"id,omitempty"`
	Undo    string           `json:"undo,omitempty"`
	Result  string           `json:"result,omitempty"`
}

// amend marks what the coordinator left out, and returns a line for each.
func (r *objectsReport) amend(outcome undelete.Progress) (lines []string) {
	for i, e := range r.Objects {
		if cause := outcome.Why(e.Group); e.Action.Writes() && cause != "" {
			r.Objects[i].Action, r.Objects[i].Reason, r.Objects[i].Notes = undelete.Skip, cause.String(), nil
			lines = append(lines, fmt.Sprintf("Left out %s: %s.", e.Name, cause))
		}
	}
	return lines
}
