package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"etcd-manager/cmd/etcd-manager/internal/config"
)

// newManCommand is for the packages' build, so the help leaves it out.
func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Short:   "Print the manual page",
		Example: "  etcd-manager man | man -l -",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), manualPage(cmd.Root()))
			return err
		},
	}
}

// manualPage is the help of every command, in roff.
func manualPage(root *cobra.Command) string {
	var page manual
	fmt.Fprintf(&page, ".TH ETCD-MANAGER 1 \"\" \"etcd-manager %s\"\n.nh\n.ad l\n", roff(root.Version))
	fmt.Fprintf(&page, ".SH NAME\netcd-manager \\- %s\n.SH SYNOPSIS\n.B etcd\\-manager\n[COMMAND] [flags]\n.SH DESCRIPTION\n", roff(root.Short))
	page.describe(root)
	page.WriteString(".SH OPTIONS\nEvery command but copy-store takes these.\n")
	root.PersistentFlags().VisitAll(page.flag)

	daemonFlags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Bind(daemonFlags)
	page.WriteString(".SH COMMANDS\n")
	page.commands(root, daemonFlags)
	page.WriteString(".SH DAEMON FLAGS\nAll but \\-\\-config are also keys of the config file, and variables: ETCD_MANAGER_ and the name in capitals, with _ for \\-.\n")
	daemonFlags.VisitAll(page.flag)

	page.WriteString(".SH FILES\n")
	for _, file := range [][2]string{
		{config.DefaultFile, "The daemon's settings, which the systemd unit and the commands read"},
		{config.DefaultStateDir, "The daemon's notes and sockets"},
		{"/usr/share/etcd-manager", "Examples of the config file, static pods, alerts and a dashboard"},
		{"/usr/share/doc/etcd-manager/NOTICES", "The licences of what is linked"},
	} {
		page.item(file[0], file[1])
	}
	return page.String()
}

type manual struct{ strings.Builder }

func (m *manual) commands(parent *cobra.Command, daemonFlags *pflag.FlagSet) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		fmt.Fprintf(m, ".SS %s\n", roff(parent.CommandPath()+" "+cmd.Use))
		if cmd.Name() == "completion" { // Its help is a page for each shell.
			fmt.Fprintf(m, "%s: bash, zsh, fish or powershell.\n", roff(cmd.Short))
			continue
		}
		m.describe(cmd)
		takesDaemonFlags := cmd.LocalFlags().Lookup("volume-provider") != nil
		if takesDaemonFlags {
			m.WriteString(".PP\nIt takes the DAEMON FLAGS.\n")
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if !takesDaemonFlags || daemonFlags.Lookup(f.Name) == nil {
				m.flag(f)
			}
		})
		m.commands(cmd, daemonFlags)
	}
}

// describe keeps the help's line breaks, since some of it is tables.
func (m *manual) describe(cmd *cobra.Command) {
	fmt.Fprintf(m, ".nf\n%s\n\n%s\n.fi\n", roff(cmp.Or(cmd.Long, cmd.Short+".")), roff(cmd.Example))
}

func (m *manual) flag(f *pflag.Flag) {
	if f.Hidden || f.Name == "help" {
		return
	}
	value, usage := pflag.UnquoteUsage(f)
	name := strings.TrimSpace("--" + f.Name + " " + value)
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + ", " + name
	}
	switch f.DefValue {
	case "", "false", "0", "0s", "[]":
	default:
		usage += " (default " + f.DefValue + ")"
	}
	m.item(name, usage)
}

func (m *manual) item(name, meaning string) {
	fmt.Fprintf(m, ".TP\n\\fB%s\\fR\n%s\n", roff(name), roff(meaning))
}

// roff keeps text as it is, so that an example can be pasted.
func roff(s string) string {
	return strings.NewReplacer(`\`, `\e`, "-", `\-`, ".", `\&.`, "'", `\(aq`, "`", `\(ga`, `"`, `\(dq`, "~", `\(ti`, "^", `\(ha`).Replace(s)
}
