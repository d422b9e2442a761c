package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/browse"
)

func newDiffCommand(g *globals) *cobra.Command {
	var (
		flags      readFlags
		start, end momentFlags
		stat       bool
	)
	cmd := &cobra.Command{
		Use:   "diff [WHAT]",
		Short: "Compare the cluster's objects at two moments",
		Long: `Print what was created, changed and deleted between two moments, as a unified diff.
Unless it is given, the second is the latest state in the store, which is all
that it needs. The exit code is 0 whether or not anything differs.

` + whatHelp,
		Example: `  etcd-manager diff --from-time "1h ago" --stat
  etcd-manager diff -n shop --from-revision 4711 --to-revision 4800`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !start.given() {
				return usageError(errors.New(`say where to start: --from-time, like "1h ago", --from-revision or --from-backup`))
			}
			return flags.read(cmd, g, args, func(b *browse.Browser, out io.Writer) error {
				ctx := cmd.Context()
				from, err := b.At(ctx, start.Request)
				if err != nil {
					return err
				}
				to, err := b.At(ctx, end.Request)
				if err != nil {
					return err
				}
				if b.Timeline.After(from, to) {
					b.Note("Warning: the first moment is the later one, so this reads backwards in time.")
				}
				switch {
				case stat:
					sums, err := b.Stat(ctx, from, to)
					return printReport(out, flags.asJSON, sums, err)
				case flags.asJSON:
					return streamJSON(out, []any{}, func(add func(browse.Difference) error) error { return b.Diff(ctx, from, to, add) })
				}
				differs := false
				err = b.Diff(ctx, from, to, func(d browse.Difference) error {
					differs = true
					return d.Write(out)
				})
				if err == nil && !differs {
					b.Note(fmt.Sprintf("Nothing differs between %s, and %s.", from, to))
				}
				return err
			})
		},
	}
	flags.bind(cmd)
	flags.bindHeartbeats(cmd)
	flags.bindShowSecrets(cmd)
	start.bind(cmd, "from")
	end.bind(cmd, "to")
	cmd.Flags().BoolVar(&stat, "stat", false, "Count the differences by namespace and resource")
	return cmd
}

// printReport prints an answer, unless getting it failed.
func printReport[T interface{ Write(io.Writer) error }](w io.Writer, asJSON bool, report T, err error) error {
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(w, report)
	}
	return report.Write(w)
}
