package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/browse"
	"etcd-manager/internal/kube"
	"etcd-manager/internal/text"
)

// objectList is how kubectl prints several objects.
type objectList struct {
	APIVersion string        `json:"apiVersion"`
	Kind       string        `json:"kind"`
	Items      []browse.Item `json:"items"`
}

func newShowCommand(g *globals) *cobra.Command {
	var (
		flags  readFlags
		moment momentFlags
		raw    bool
	)
	cmd := &cobra.Command{
		Use:   "show WHAT",
		Short: "Print objects as they were at a time or a revision",
		Long: `Print objects as YAML that kubectl apply takes, and a plain value as it is. With no
time it is the latest state in the store, which is all that it needs. The values
of Secrets are hidden, so that kubectl refuses them, unless --show-secrets is given.

` + whatHelp,
		Example: `  etcd-manager show deploy/web -n shop --to-time "1h ago"
  etcd-manager show secret/db -n shop --to-revision 4711 --show-secrets | kubectl apply -f -`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !flags.given(args) {
				return usageError(errors.New("say what to show: an object such as secret/db -n shop, an etcd key, --namespace or --prefix"))
			}
			return flags.read(cmd, g, args, func(b *browse.Browser, out io.Writer) error {
				at, err := b.At(cmd.Context(), moment.Request)
				if err != nil {
					return err
				}
				selection, err := b.Select(cmd.Context(), at)
				if err != nil {
					return err
				}
				show := func(f func(browse.Item) error) error { return b.Show(cmd.Context(), selection, at, f) }
				switch _, single := selection.Key(); {
				case raw && (flags.asJSON || !single):
					return usageError(errors.New("--raw writes the bytes of one value: name one key, and leave --json and --output out"))
				case flags.asJSON && single:
					return show(func(i browse.Item) error { return printJSON(out, i) })
				case flags.asJSON:
					return streamJSON(out, objectList{"v1", "List", []browse.Item{}}, show)
				case !single:
					return show(func(i browse.Item) error { return browse.WriteAmong(out, i) })
				}
				return show(func(i browse.Item) error {
					if value := string(i.View.Raw); raw && isTerminal(cmd.OutOrStdout()) && i.View.Form != kube.FormObject && text.CleanLines(value) != value {
						return usageError(errors.New("the value is not plain text: redirect the output, or leave --raw out"))
					}
					err := b.WriteAlone(out, i, raw || isPlainFile(cmd.OutOrStdout()))
					if value := i.View.Raw; !raw && len(value) > 0 && value[len(value)-1] != '\n' && isTerminal(cmd.OutOrStdout()) {
						fmt.Fprintln(out) // Or the prompt would follow on the same line.
					}
					return err
				})
			})
		},
	}
	flags.bind(cmd)
	flags.bindHeartbeats(cmd)
	flags.bindShowSecrets(cmd)
	moment.bind(cmd, "to")
	cmd.Flags().BoolVar(&raw, "raw", false, "Write the exact bytes of a value that is no object, even if it is not text")
	return cmd
}

func isPlainFile(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular()
}
