package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/backup/undelete"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// A namespace that was deleted a moment ago is waited for so long, with such pauses.
const (
	terminationPatience = 30 * time.Second
	terminationPause    = time.Second
)

// restoreObjects is one run of the command.
type restoreObjects struct {
	queueFlags
	what              whatFlags
	moment            momentFlags
	undo              string
	overwrite, asJSON bool

	cmd     *cobra.Command
	g       *globals
	cluster *operator.Cluster
}

func newRestoreObjectsCommand(g *globals) *cobra.Command {
	r := &restoreObjects{g: g}
	r.cmd = &cobra.Command{
		Use:   "restore-objects WHAT",
		Short: "Put deleted or overwritten objects back, and touch nothing else",
		Long: `Put objects back into the running cluster, with their UIDs. With no time, they are
as they were just before their deletion began. An object that exists now is left
alone, unless --overwrite is given.

` + whatHelp + `

A namespace or CRD brings what was in it, an owner what it owned, and any object
the namespace, CRD, volume or claim that it needs. The plan lists all that, and
what is skipped and why. At a terminal it asks. --undo takes a request back.`,
		Example: `  etcd-manager restore-objects --namespace shop --dry-run
  etcd-manager restore-objects secret/db -n shop --wait
  etcd-manager restore-objects configmap/settings -n shop --to-time "10m ago" --overwrite --wait`,
		Args: cobra.ArbitraryArgs,
		RunE: func(_ *cobra.Command, args []string) error { return r.run(args) },
	}
	r.what.bind(r.cmd)
	r.moment.bind(r.cmd, "to")
	r.bindFor(r.cmd, model.CommandRestoreObjects)
	flags := r.cmd.Flags()
	flags.BoolVar(&r.overwrite, "overwrite", false, "Replace objects that exist now")
	flags.StringVar(&r.undo, "undo", "", "Take back what the restore-objects with this `ID` wrote")
	flags.BoolVar(&r.asJSON, "json", false, "Print the plan and the request as JSON")
	return r.cmd
}

func (r *restoreObjects) checkUsage(args []string) error {
	switch undoes := r.cmd.Flag("undo").Changed; {
	case undoes && strings.TrimSpace(r.undo) == "":
		return usageError(errors.New("--undo is missing its value: `etcd-manager list-commands` shows the IDs"))
	case undoes && (r.what.given(args) || r.moment.given()):
		return usageError(errors.New("--undo takes back one whole request: give it without names and without a time"))
	case !undoes && !r.what.given(args):
		return usageError(errors.New("say what to put back: an object as in secret/db -n shop, --namespace, an etcd key, or --prefix"))
	}
	return r.checkTimeout()
}

func (r *restoreObjects) run(args []string) error {
	if err := r.checkUsage(args); err != nil {
		return err
	}
	// A slip of the pen must not cost the wait for the managers.
	_, done, err := r.what.open(r.cmd, r.g, args)
	if done(); err != nil && !backup.IsRefusal(err) {
		return err
	}
	if r.cluster, err = r.g.loadToChange(r.cmd); err != nil {
		return err
	}
	command := model.Command{Kind: model.CommandRestoreObjects}
	if !r.dryRun {
		warnings, err := r.cluster.Check(command)
		if err != nil {
			return err
		}
		r.g.warn(r.cmd.ErrOrStderr(), warnings...)
	}
	p, err := r.planOnceGone(args)
	if err != nil {
		return err
	}
	report := &objectsReport{Objects: p.Entries, From: p.Sources, DryRun: r.dryRun}
	if !r.asJSON {
		p.print(r.cmd.OutOrStdout(), r.g)
	} else if r.asks(r.cmd) {
		p.print(r.cmd.ErrOrStderr(), r.g)
	}
	switch {
	case r.dryRun:
		r.say("Nothing was changed.")
	case len(p.Script.Groups) > 0:
		err = r.request(command, p, report)
	case slices.ContainsFunc(p.Entries, func(e undelete.Entry) bool { return e.Action == undelete.Skip }):
		err = errors.New("nothing can be written, for the reasons that are listed")
	default:
		r.say("There is nothing to write, so nothing was changed.")
	}
	if r.asJSON {
		return errors.Join(err, printJSON(r.cmd.OutOrStdout(), report))
	}
	return err
}

// say prints a line of the report that is not JSON.
func (r *restoreObjects) say(line string) {
	if !r.asJSON {
		r.g.say(r.cmd.OutOrStdout(), line)
	}
}

// planOnceGone plans on the cluster as it is now, and again while a namespace or CRD is still being deleted.
func (r *restoreObjects) planOnceGone(args []string) (*objectsPlan, error) {
	ctx, stderr := r.cmd.Context(), r.cmd.ErrOrStderr()
	var deadline time.Time
	for {
		warning, err := r.cluster.CatchUp(ctx, r.timeout, r.g.wakeManagers)
		if err != nil && r.dryRun && ctx.Err() == nil { // It needs no right to write.
			warning, err = fmt.Sprintf("the last few seconds of changes may be missing from the plan: %v", err), nil
		}
		if err != nil {
			return nil, err
		}
		if warning != "" {
			r.g.warn(stderr, warning)
		}
		p, err := r.plan(args)
		if err != nil || r.dryRun || warning != "" || len(p.Terminating) == 0 || !deadline.IsZero() && time.Now().After(deadline) {
			return p, err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(terminationPatience)
			r.g.say(stderr, fmt.Sprintf("Waiting up to %s for the deletion of %s to end.", terminationPatience, strings.Join(p.Terminating, ", ")))
		}
		if err := wait.For(ctx, terminationPause); err != nil {
			return nil, err
		}
	}
}

// request asks, queues the plan and, with --wait, follows it.
func (r *restoreObjects) request(c model.Command, p *objectsPlan, report *objectsReport) (err error) {
	ctx := r.cmd.Context()
	if err := confirm(r.cmd, "Go ahead with restore-objects?", !r.asks(r.cmd)); err != nil {
		return err
	}
	script, err := p.Script.Encode(ctx, p.browser.Repository)
	if err != nil {
		return err
	}
	if c.Objects.Digest, err = p.Script.Digest(); err != nil {
		return err
	}
	c.Objects.What = fmt.Sprintf("%.200s", p.what)
	// Reading and asking may have taken long, and the queue has moved on.
	generation := r.cluster.Latest
	if r.cluster, err = r.g.loadToChange(r.cmd); err != nil {
		return err
	}
	if latest := r.cluster.Latest; latest != nil && generation != nil && latest.Token != generation.Token {
		return errors.New("the cluster has been restored, recovered or reset since the plan was made: repeat the command")
	}
	c, added, err := r.cluster.QueueWithScript(ctx, c, script)
	if err != nil {
		return err
	}
	if added {
		r.g.recordQueued(ctx, r.cmd.ErrOrStderr(), c)
	}
	undo := r.g.advise(p.command("--undo", string(c.ID), "--wait"))
	report.ID, report.Undo = c.ID, strings.Trim(undo, "`")
	verb := "Queued"
	if !added {
		verb = "Already queued"
	}
	r.say(fmt.Sprintf("%s as %s: %s", verb, c.ID, describeRequest(c)))
	if !r.wait {
		r.say("`etcd-manager list-commands` shows its progress and result. " + undo + " undoes it.")
		return nil
	}
	message, failure := r.follow(r.cmd, r.g, r.cluster, c)
	outcome, err := undelete.LoadOutcome(ctx, r.cluster.Files, c.ID)
	if outcome != nil {
		for _, line := range report.amend(*outcome) {
			r.say(line)
		}
	}
	if failure != nil {
		return failure
	}
	// The coordinator's advice lacks the files that were given here.
	report.Result, _, _ = strings.Cut(message, "; `")
	r.say("Done: " + report.Result + ". " + undo + " undoes it.")
	return err
}
