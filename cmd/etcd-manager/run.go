package main

import (
	"runtime/debug"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/cmd/etcd-manager/internal/daemon"
	"etcd-manager/internal/model"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon, which flags with no command also do",
		Long: `Run this node's members: one cluster from flags, or several from --config.
SIGTERM or SIGINT hands leadership over, stops etcd, and leaves the volumes
attached. SIGHUP, SIGPIPE, SIGUSR1 and SIGUSR2 are ignored, and SIGQUIT logs the
goroutines. Durations are written like 30s, 15m, 7d or 2y.`,
		Example: `  etcd-manager --config /etc/etcd-manager/config.yaml
  etcd-manager run --cluster-name etcd --backup-store s3://backups/etcd \
    --data-dir /var/lib/etcd --address 10.0.0.1 --join 10.0.0.2,10.0.0.3 --member-count 3`,
		Args: cobra.NoArgs,
	}
	flags := config.Bind(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		surviveSignals(cmd.Context())
		cfg, err := flags.Load()
		if err != nil {
			return usageError(err)
		}
		if err := setUpLogging(cmd.ErrOrStderr(), cfg.JSONLogs, cfg.Verbosity); err != nil {
			return err
		}
		for _, note := range cfg.IdleVariables {
			klog.FromContext(cmd.Context()).Error(nil, note)
		}
		if model.Env(cfg.Env).Get("GOGC") == "" {
			debug.SetGCPercent(50) // The heap is small, so collecting it twice as often costs next to nothing, and saves 3 MiB.
		}
		d, err := daemon.New(cfg, buildVersion())
		if err != nil {
			return usageError(err)
		}
		if err = d.Run(cmd.Context()); err != nil && cfg.JSONLogs {
			klog.FromContext(cmd.Context()).Error(err, "Exiting")
			return &codedError{code: exitError}
		}
		return err
	}
	return cmd
}
