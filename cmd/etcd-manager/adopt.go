package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"etcd-manager/cmd/etcd-manager/internal/adopt"
	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/fsutil"
)

func newAdoptCommand(g *globals) *cobra.Command {
	var o adopt.Options
	cmd := &cobra.Command{
		Use:   "adopt MANIFEST --backup-store URL",
		Short: "Print the config file that takes over this node's etcd from kubeadm",
		Long: `Read kubeadm's etcd.yaml, and print a whole config file for this node. Nothing is
changed. A flag of the manifest that the daemon cannot honour is refused by name.
"-" is standard input.

Once the static pod has stopped, the daemon runs the same member from the same
data, with kubeadm's CA, ports and name. Take over one node at a time.`,
		Example: `  etcd-manager adopt /etc/kubernetes/manifests/etcd.yaml --backup-store s3://backups/etcd \
    > /etc/etcd-manager/config.yaml`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&o.EtcdDir, "etcd-dir", "", "The `directory` that holds etcd-vX.Y.Z/etcd, if it is not /opt")
	cmd.Flags().Uint16Var(&o.Port, "grpc-port", 3996, "The managers' `port`, which must be the same on every node")
	cmd.Flags().StringSliceVar(&o.Join, "join", nil, "The `addresses` of other control-plane nodes, for a new node that has no data")
	asJSON := cmd.Flags().Bool("json", false, "Print the config file as JSON, without its comments")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		o.Cluster, o.Store, o.StateDir, o.EnvFile = cmp.Or(g.flags.Cluster, "etcd"), g.flags.Store, g.flags.StateDir, g.flags.EnvFile
		if o.Store == "" {
			return usageError(errors.New("--backup-store is missing: give this cluster a URL of its own, the same on every node, like s3://bucket/etcd"))
		}
		// The daemon starts in another directory.
		if dir, ok := config.StoreDir(o.Store); ok {
			o.Store = dir
		}
		for _, path := range []*string{&o.StateDir, &o.EnvFile, &o.EtcdDir} {
			if *path == "" {
				continue
			}
			if *path, err = filepath.Abs(*path); err != nil {
				return err
			}
		}
		env, err := config.WithEnvFile(os.Environ(), o.EnvFile)
		if err != nil {
			return usageError(err)
		}
		manifest, err := g.stdin.file(cmd, "MANIFEST", args[0], fsutil.MaxKeyFile)
		if err != nil {
			return err
		}
		result, err := adopt.Config(cmd.Context(), manifest, o, env)
		if err != nil {
			return err
		}
		g.warn(cmd.ErrOrStderr(), result.Notes...)
		if *asJSON {
			converted, err := yaml.YAMLToJSON(result.Config)
			if err != nil {
				return err
			}
			return printJSON(cmd.OutOrStdout(), json.RawMessage(converted))
		}
		_, err = cmd.OutOrStdout().Write(result.Config)
		return err
	}
	return cmd
}
