package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/cmd/etcd-manager/internal/pool"
	"etcd-manager/internal/text"
)

func newPoolListCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Show each pool, and each instance's volumes, members and health",
		Example: "  etcd-manager pool list --config config.yaml",
		Args:    cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "Print JSON")
	flags := config.Bind(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		manager, _, err := g.openPool(cmd, flags)
		if err != nil {
			return err
		}
		listing, err := manager.List(cmd.Context())
		if err != nil {
			return err
		}
		for i, warning := range listing.Warnings {
			listing.Warnings[i] = g.advise(warning)
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), listing)
		}
		g.warn(cmd.ErrOrStderr(), listing.Warnings...)
		return printPools(cmd.OutOrStdout(), listing)
	}
	return cmd
}

func printPools(out io.Writer, l pool.Listing) error {
	w := text.Table(out)
	gap := ""
	section := func(title string, instances []pool.InstanceEntry) {
		fmt.Fprintf(w, "%s%s\nINSTANCE\tSTATE\tCLUSTER\tVOLUME\tMEMBER\tROLE\tHEALTH\n", gap, text.Clean(title))
		gap = "\n"
		for _, i := range instances {
			printPoolInstance(w, i)
		}
	}
	for _, p := range l.Pools {
		section(fmt.Sprintf("%s %s: size %d, %s", p.Kind, p.Name, p.Size, p.State), p.Instances)
	}
	if len(l.Standalone) > 0 {
		section("In no pool:", l.Standalone)
	}
	if len(l.Unplaced) > 0 {
		section("On no instance:", []pool.InstanceEntry{{Members: l.Unplaced}})
	}
	return w.Flush()
}

func printPoolInstance(w io.Writer, i pool.InstanceEntry) {
	instance := text.Clean(cmp.Or(i.Name, i.ID, "-")) + "\t" + text.Clean(cmp.Or(i.State, "-"))
	if len(i.Members) == 0 {
		fmt.Fprintf(w, "%s\t-\t-\t-\tstandby\t-\n", instance)
	}
	for _, m := range i.Members {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", instance, m.Cluster, text.Clean(cmp.Or(m.VolumeName, m.Volume, "-")),
			text.Clean(string(m.Name)), text.Clean(cmp.Or(string(m.Role), "-")), text.Clean(cmp.Or(m.Problem, "healthy")))
	}
}
