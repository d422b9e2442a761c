package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"etcd-manager/internal/pki"
	"etcd-manager/internal/text"
)

func newInitPKICommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init-pki DIR",
		Short: "Create the three CAs, and a client certificate",
		Long: `Create etcd-manager-ca, etcd-peers-ca and etcd-clients-ca, and client.crt with
client.key for etcdctl. Files that exist are kept. Run it once for a cluster,
and copy the directory to every node as its --pki-dir.`,
		Example: "  etcd-manager init-pki /etc/kubernetes/pki/etcd-manager",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := args[0]
			if dir == "" {
				return usageError(errors.New("DIR is empty: name the directory for the CAs"))
			}
			before, _ := os.ReadDir(dir) // Init says what is wrong with it.
			if err := pki.Init(dir); err != nil {
				return err
			}
			message := "Created the CAs and a client certificate in %s.\nCopy it to every node as --pki-dir, and keep the keys secret.\n"
			if after, _ := os.ReadDir(dir); len(after) == len(before) {
				message = "%s already has the CAs and a client certificate. Nothing was changed.\n"
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), message, text.Clean(dir))
			return err
		},
	}
}
