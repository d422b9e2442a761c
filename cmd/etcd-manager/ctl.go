package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"etcd-manager/backup"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// ctlName is the name under which the binary plays kOps' command-line tool.
// Scripts read that tool's standard output, so anything more goes to stderr.
const ctlName = "etcd-manager-ctl"

const ctlUsage = `Usage: etcd-manager-ctl -backup-store=URL [COMMAND]

  get                    Show the spec (the default)
  configure-cluster      Change it, with -member-count and -etcd-version
  list-backups           List the backups' names
  list-commands          List the queued restores
  restore-backup NAME    Queue a restore
  delete-command NAME    Withdraw the restores of a backup

Run as etcd-manager, this program has more commands.
`

type ctl struct {
	globals
	change         specFlags
	stdout, stderr io.Writer
}

func runCtl(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	c := &ctl{stdout: stdout, stderr: stderr}
	words, err := c.parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stderr, ctlUsage)
		return exitOK
	}
	if err != nil {
		return c.report(stderr, usageError(fmt.Errorf("%w: see `%s -help`", err, ctlName)))
	}
	return c.report(stderr, c.run(ctx, words))
}

// parse takes flags on either side of the command, and returns the other words.
func (c *ctl) parse(args []string) (words []string, err error) {
	flags := flag.NewFlagSet(ctlName, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&c.flags.Store, "backup-store", "", "")
	flags.Func("member-count", "", c.change.setCount)
	flags.Func("etcd-version", "", c.change.setVersion)
	klogFlags := pflag.NewFlagSet("klog", pflag.ContinueOnError)
	bindLogFlags(klogFlags)
	klogFlags.VisitAll(func(f *pflag.Flag) {
		if f.NoOptDefVal != "" {
			flags.BoolFunc(f.Name, "", f.Value.Set)
		} else {
			flags.Func(f.Name, "", f.Value.Set)
		}
	})
	for {
		if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
			return words, err
		}
		words, args = append(words, flags.Arg(0)), flags.Args()[1:]
	}
}

func (c *ctl) run(ctx context.Context, words []string) (err error) {
	var action func(context.Context) error
	switch line := strings.Join(words, " "); {
	case line == "" || line == "get":
		action = c.get
	case line == "configure-cluster":
		action = c.configure
	case line == "list-backups":
		action = c.listBackups
	case line == "list-commands":
		action = c.listCommands
	case len(words) == 2 && words[0] == "restore-backup":
		action = func(ctx context.Context) error { return c.restore(ctx, words[1]) }
	case len(words) == 2 && words[0] == "delete-command":
		action = func(ctx context.Context) error { return c.withdraw(ctx, words[1]) }
	default:
		return usageError(fmt.Errorf("%.100q is not a command\n%s", line, strings.TrimSpace(ctlUsage)))
	}
	if strings.TrimSpace(c.flags.Store) == "" {
		return usageError(errors.New("--backup-store is missing: give the cluster's store, as its daemons have it"))
	}
	if c.target, c.store, err = openTarget(ctx, c.flags); err != nil {
		return err
	}
	fmt.Fprintln(c.stdout, "Backup Store:", text.Clean(c.flags.Store))
	return action(ctx)
}

func (c *ctl) get(ctx context.Context) error {
	spec, err := readSpec(ctx, c.store)
	if err == nil {
		fmt.Fprintln(c.stdout, ctlSpec(spec))
	}
	return err
}

func (c *ctl) configure(ctx context.Context) error {
	if err := c.change.Validate(); err != nil {
		return usageError(err)
	}
	cluster, err := operator.Load(ctx, c.store)
	if err != nil {
		return err
	}
	planned, err := cluster.PlanSpec(c.change.SpecChange, plan.Preview)
	if err != nil {
		return err
	}
	c.warn(c.stderr, planned.Warnings...)
	if err := cluster.Files.SetSpec(ctx, planned.Spec); err != nil {
		return err
	}
	c.record(ctx, c.stderr, "configure-cluster: "+describeSpec(planned.Spec))
	fmt.Fprintln(c.stdout, "set cluster spec to", ctlSpec(planned.Spec))
	return nil
}

func (c *ctl) listBackups(ctx context.Context) error {
	repo, err := backup.Open(c.store, backup.Encryption{})
	if err != nil {
		return err
	}
	names, err := repo.Names(ctx)
	for _, name := range names {
		fmt.Fprintln(c.stdout, name)
	}
	return err
}

func (c *ctl) listCommands(ctx context.Context) error {
	cluster, err := operator.Load(ctx, c.store)
	if err != nil {
		return err
	}
	c.warn(c.stderr, cluster.Warnings...)
	for _, queued := range cluster.Commands {
		if queued.Kind == model.CommandRestore && !queued.Result.Done() {
			fmt.Fprintln(c.stdout, ctlCommand(queued, cluster.Spec))
		}
	}
	return nil
}

func (c *ctl) restore(ctx context.Context, name string) error {
	repo, err := backup.Open(c.store, backup.Encryption{})
	if err != nil {
		return err
	}
	resolved, err := repo.Resolve(ctx, backup.Request{Name: name})
	if err != nil {
		return err
	}
	cluster, err := operator.Load(ctx, c.store)
	if err != nil {
		return err
	}
	if err := cluster.CheckBackup(resolved.Point.Backup, resolved.EtcdVersion); err != nil {
		return err
	}
	command := model.Command{Kind: model.CommandRestore, Restore: resolved.Point}
	warnings, err := cluster.Check(command)
	if err != nil {
		return err
	}
	c.warn(c.stderr, warnings...)
	cluster.By = operator.Asker(c.target.Env)
	command, added, err := cluster.Queue(ctx, command)
	if added {
		c.recordQueued(ctx, c.stderr, command)
	}
	if err == nil {
		fmt.Fprintln(c.stdout, "added restore-backup command:", ctlCommand(command, cluster.Spec))
	}
	return err
}

func (c *ctl) withdraw(ctx context.Context, name string) error {
	cluster, err := operator.Load(ctx, c.store)
	if err != nil {
		return err
	}
	withdrawn, err := cluster.Withdraw(ctx, name)
	for _, command := range withdrawn {
		c.recordWithdrawn(ctx, c.stderr, command)
	}
	if err == nil && len(withdrawn) == 0 {
		c.warn(c.stderr, notQueued(name).Error())
	}
	return err
}

// ctlSpec and ctlCommand write protobuf's text format, which leaves out what is zero.
func ctlSpec(spec model.Spec) string {
	var fields []string
	if spec.MemberCount != 0 {
		fields = append(fields, fmt.Sprint("member_count:", spec.MemberCount))
	}
	if !spec.EtcdVersion.IsZero() {
		fields = append(fields, fmt.Sprintf("etcd_version:%q", spec.EtcdVersion))
	}
	return strings.Join(fields, " ")
}

func ctlCommand(c model.Command, spec model.Spec) string {
	return fmt.Sprintf("timestamp:%d restore_backup:{cluster_spec:{%s} backup:%q}", c.Created.UnixNano(), ctlSpec(spec), c.Restore.Backup)
}
