package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
)

func newGetCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "get",
		Short:   "Show the spec: the wanted member count and etcd version, and the quota",
		Example: "  etcd-manager get --backup-store s3://backups/main",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := g.openStore(cmd)
			if err != nil {
				return err
			}
			spec, err := readSpec(cmd.Context(), s)
			if err != nil {
				return err
			}
			quota, err := controlfile.New(s).Quota(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), struct {
					model.Spec
					Quota int64 `json:"quota,omitempty"`
				}{spec, quota})
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Member count: %d\netcd version: %s\n", spec.MemberCount, cmp.Or(spec.EtcdVersion.String(), builtInVersion))
			if quota > 0 {
				fmt.Fprintf(cmd.OutOrStdout(), "Quota: %s\n", text.Size(quota))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "Print JSON")
	return cmd
}

func readSpec(ctx context.Context, s store.Store) (model.Spec, error) {
	spec, err := controlfile.New(s).Spec(ctx)
	if errors.Is(err, store.ErrNotFound) {
		err = fmt.Errorf("%s has no spec: check --backup-store, or write one with `etcd-manager configure-cluster --member-count 3`", s)
	}
	return spec, err
}
