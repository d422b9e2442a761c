package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestTheManualPageHasEveryCommandAndFlag(t *testing.T) {
	root := newRootCommand(&globals{})
	page := manualPage(root)
	var visit func(*cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			if has := strings.Contains(page, "\n.SS "+roff(cmd.CommandPath())); has == cmd.Hidden {
				t.Errorf("%s: hidden is %t, and listed is %t", cmd.CommandPath(), cmd.Hidden, has)
			}
			cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
				if !f.Hidden && !strings.Contains(page, roff("--"+f.Name)) {
					t.Errorf("the page lacks --%s of %s", f.Name, cmd.CommandPath())
				}
			})
			visit(cmd)
		}
	}
	visit(root)
	if got, want := roff(".so x\n'a' \\"), "\\&.so x\n\\(aqa\\(aq \\e"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
