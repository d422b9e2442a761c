package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"etcd-manager/internal/text"
)

func newRootCommand(g *globals) *cobra.Command {
	root := &cobra.Command{
		Use:   "etcd-manager",
		Short: "Run etcd for a Kubernetes control plane",
		Long: `etcd-manager claims a node's etcd volumes, finds its peers, and forms, heals,
resizes, upgrades, backs up and restores etcd. With flags and no command it is
the daemon, as "run" is. Every flag takes one dash or two.

On a node, a command finds the store and its keys from the daemon, or else in the
config file. Elsewhere give --backup-store, or a copy of that file as --config.

Exit codes: 0 success, 1 error, 2 wrong usage; status adds 3 degraded, 4 down.`,
		Example: `  etcd-manager dev
  etcd-manager --config /etc/etcd-manager/config.yaml
  etcd-manager status`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	g.bind(root.PersistentFlags())
	bindLogFlags(root.PersistentFlags())
	root.Flags().Bool("version", false, "Print the version") // Or cobra would take -v for it.
	root.SetVersionTemplate("etcd-manager {{.Version}}\n")
	root.SetFlagErrorFunc(explainFlagError)

	root.AddCommand(newRunCommand(), newDevCommand(), newInitPKICommand(), newAdoptCommand(g), newStatusCommand(g), newDoctorCommand(g), newVersionCommand())
	root.AddCommand(newEventsCommand(g), newSupportBundleCommand(g))
	root.AddCommand(storeCommands(g)...)
	root.AddCommand(backupCommands(g)...)
	root.AddCommand(newCopyStoreCommand(g))
	root.AddCommand(newManCommand())
	root.AddCommand(newPoolCommand(g))
	return root
}

// execute runs one command line, and returns its exit code.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	g := &globals{}
	root := newRootCommand(g)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	finishCommands(root)
	args, err := normalize(root, args)
	if err != nil {
		return g.report(stderr, usageError(err))
	}
	root.SetArgs(args)
	err = root.ExecuteContext(ctx)
	return g.report(stderr, errors.Join(err, g.stdin.remove()))
}

// finishCommands makes wrong arguments a usage error everywhere, adds the output formats,
// and gives cobra's own commands an example.
func finishCommands(cmd *cobra.Command) {
	addFormats(cmd)
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return usageError(fmt.Errorf("%w: the usage is %s", err, cmd.UseLine()))
			}
			return nil
		}
	}
	switch {
	case cmd.Name() == "help":
		cmd.Example = "  etcd-manager help status"
	case cmd.Name() == "completion":
		cmd.Example = "  source <(etcd-manager completion bash)"
	case cmd.HasParent() && cmd.Parent().Name() == "completion":
		cmd.Example = "  " + cmd.CommandPath()
	}
	for _, child := range cmd.Commands() {
		finishCommands(child)
	}
}

// The exit codes.
const (
	exitOK       = 0
	exitError    = 1
	exitUsage    = 2
	exitDegraded = 3
	exitDown     = 4
)

// codedError carries an exit code. With no cause, the command has said it all.
type codedError struct {
	code  int
	cause error
}

func (e *codedError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.cause.Error()
}

func (e *codedError) Unwrap() error { return e.cause }

// usageError marks a mistake in what was typed or configured. Nil stays nil.
func usageError(err error) error {
	if err == nil {
		return nil
	}
	return &codedError{exitUsage, err}
}

// report prints a command's error, and returns its exit code.
func (g *globals) report(stderr io.Writer, err error) int {
	if err == nil {
		return exitOK
	}
	coded := &codedError{exitError, err}
	errors.As(err, &coded)
	if coded.cause != nil {
		fmt.Fprintln(stderr, "etcd-manager:", text.CleanLines(g.advise(g.stdin.unmask(err.Error()))))
	}
	return coded.code
}
