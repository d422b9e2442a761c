package main

import (
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/dev"
	"etcd-manager/internal/text"
)

func newDevCommand() *cobra.Command {
	var o dev.Options
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run three nodes on this machine, with no root and no cloud",
		Long: `Run three nodes on 127.0.0.1. Each claims two folders as its volumes, and runs
the clusters main and events over TLS. A node that is killed starts again after
five seconds. Ctrl-C stops them all; the data stays in --dir for the next run.`,
		Example: `  etcd-manager dev
  etcd-manager dev --dir /tmp/second --base-port 24790`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if highest := math.MaxUint16 - dev.PortCount + 1; o.BasePort < 1 || o.BasePort > highest {
				return usageError(fmt.Errorf("--base-port %d is out of range: choose 1024 to %d", o.BasePort, highest))
			}
			if o.Dir == "" || text.Clean(o.Dir) != o.Dir {
				return usageError(fmt.Errorf("--dir %q will not do: name a directory, with no control characters", o.Dir))
			}
			if !cmd.Flags().Changed("base-port") {
				o.BasePort = 0
			}
			if o.Program, err = os.Executable(); err != nil {
				return fmt.Errorf("finding this program: %w", err)
			}
			o.Out = cmd.OutOrStdout()
			// The nodes are out of the terminal's reach, so its end must stop them.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
			defer stop()
			return dev.Run(ctx, o)
		},
	}
	cmd.Flags().StringVar(&o.Dir, "dir", ".dev", "`directory` of the volumes, backups, certificates and logs")
	cmd.Flags().IntVar(&o.BasePort, "base-port", dev.DefaultBasePort, fmt.Sprintf("First of the %d ports to use; --dir remembers it", dev.PortCount))
	return cmd
}
