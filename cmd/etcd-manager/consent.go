package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// consent is the flags of a command that can destroy something.
type consent struct{ yes, dryRun bool }

func (c *consent) bind(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "Do not ask")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "Say what would be done and lost, and change nothing")
}

// asks reports whether there is a person to ask. A script has no terminal, and goes ahead.
func (c consent) asks(cmd *cobra.Command) bool {
	f, ok := cmd.InOrStdin().(*os.File)
	return !c.yes && !c.dryRun && ok && term.IsTerminal(int(f.Fd()))
}

// obtain shows the losses and asks. In a dry run they are the command's output.
func (c consent) obtain(cmd *cobra.Command, g *globals, losses []string) error {
	w := cmd.ErrOrStderr()
	if c.dryRun {
		w = cmd.OutOrStdout()
	}
	for _, line := range losses {
		g.say(w, line)
	}
	return confirm(cmd, fmt.Sprintf("Go ahead with %s?", cmd.Name()), c.yes || c.dryRun)
}
