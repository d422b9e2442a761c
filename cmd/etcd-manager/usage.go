package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/browse"
)

func newUsageCommand(g *globals) *cobra.Command {
	var (
		flags  = readFlags{heartbeats: true}
		moment momentFlags
		since  time.Time
	)
	cmd := &cobra.Command{
		Use:   "usage [WHAT]",
		Short: "Say what fills the database, and who writes most",
		Long: `Count keys and bytes by resource and namespace, list the largest objects, and say
who and what was written most, by default in the last hour of the change log. It
needs only the store. Sizes are of live keys and values: etcd's file also holds
old versions and free pages.

` + whatHelp,
		Example: `  etcd-manager usage
  etcd-manager usage -n shop --since "1d ago"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return flags.read(cmd, g, args, func(b *browse.Browser, out io.Writer) error {
				at, err := b.At(cmd.Context(), moment.Request)
				if err != nil {
					return err
				}
				usage, err := b.Usage(cmd.Context(), since, at)
				return printReport(out, flags.asJSON, usage, err)
			})
		},
	}
	flags.bind(cmd)
	moment.bind(cmd, "to")
	bindSince(cmd, &since, "Count the writes after")
	return cmd
}
