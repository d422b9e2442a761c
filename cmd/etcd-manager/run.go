package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/internal/config"
	"etcd-manager/internal/daemon"
	"etcd-manager/internal/logging"
	"etcd-manager/internal/pki"
	"etcd-manager/internal/provider"
	"etcd-manager/internal/store"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon, which flags with no command also do",
		Long: `Run this node's members: one cluster from flags, or several from --config.
SIGTERM or SIGINT hands leadership over, stops etcd, and leaves the volumes
attached. Durations are written like 30s, 15m, 7d or 2y.`,
		Example: `  etcd-manager --config /etc/etcd-manager/config.yaml
  etcd-manager run --cluster-name etcd --backup-store s3://backups/etcd \
    --data-dir /var/lib/etcd --address 10.0.0.1 --join 10.0.0.2,10.0.0.3 --member-count 3`,
		Args: cobra.NoArgs,
	}
	flags := config.Bind(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := flags.Load()
		if err != nil {
			return usageError(err)
		}
		if err := logging.Setup(cmd.ErrOrStderr(), cfg.JSONLogs, cfg.Verbosity); err != nil {
			return err
		}
		for _, c := range cfg.Clusters {
			if err := checkParts(c); err != nil {
				return usageError(fmt.Errorf("cluster %s: %w", c.Name, err))
			}
		}
		if err = daemon.Run(cmd.Context(), cfg, buildVersion()); err != nil && cfg.JSONLogs {
			klog.FromContext(cmd.Context()).Error(err, "Exiting")
			return &codedError{code: exitError}
		}
		return err
	}
	return cmd
}

// checkParts tries the settings that only their own package can judge, so that
// a mistake in one cluster is found before another attaches anything.
func checkParts(c config.Cluster) error {
	s, err := store.Open(c.BackupStore)
	if err != nil {
		return err
	}
	if _, err := backup.Open(s, c.BackupRecipients, c.BackupIdentityFile); err != nil {
		return err
	}
	if _, err := provider.New(c, nil); err != nil {
		return err
	}
	_, err = pki.Load(pki.Options{Dir: c.PKIDir, Managers: !c.Insecure, Etcd: !c.EtcdInsecure})
	return err
}
