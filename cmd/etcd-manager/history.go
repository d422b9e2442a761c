package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/browse"
	"etcd-manager/internal/text"
)

func newHistoryCommand(g *globals) *cobra.Command {
	var (
		flags   readFlags
		options browse.HistoryOptions
	)
	cmd := &cobra.Command{
		Use:   "history [WHAT]",
		Short: "List when objects were created, changed and deleted, and by whom",
		Long: `List each creation, change and deletion, oldest first, with the field manager that
wrote it. Beyond the change log it compares one snapshot with the next, and reads
each of them: --since makes it quicker. It needs only the store.

` + whatHelp,
		Example: `  etcd-manager history secret/db -n shop
  etcd-manager history --deleted --since "2h ago"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !options.Until.IsZero() && options.Since.After(options.Until) {
				return usageError(errors.New("--since is after --until: swap them"))
			}
			return flags.read(cmd, g, args, func(b *browse.Browser, out io.Writer) error {
				if !flags.asJSON {
					return b.History(cmd.Context(), options, b.EventPrinter(out))
				}
				return streamJSON(out, []any{}, func(add func(browse.Event) error) error { return b.History(cmd.Context(), options, add) })
			})
		},
	}
	flags.bind(cmd)
	flags.bindHeartbeats(cmd)
	bindSince(cmd, &options.Since, "List the changes after")
	bindTime(cmd, &options.Until, "until", "List the changes up to")
	cmd.Flags().BoolVar(&options.OnlyDeleted, "deleted", false, "List only deletions")
	return cmd
}

// bindSince also takes a bare span such as 2h, as kubectl's --since does.
func bindSince(cmd *cobra.Command, since *time.Time, help string) {
	cmd.Flags().Func("since", help+" this `time`"+`, like 2026-12-25T09:30:00Z or "10m ago"`, func(value string) (err error) {
		if *since, err = text.ParseTime(value+" ago", time.Now()); err != nil {
			*since, err = text.ParseTime(value, time.Now())
		}
		return err
	})
}

// readFlags are what the commands that read the past share.
type readFlags struct {
	whatFlags
	asJSON, heartbeats, showSecrets bool
}

func (f *readFlags) bind(cmd *cobra.Command) {
	f.whatFlags.bind(cmd)
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "Print JSON")
}

func (f *readFlags) bindHeartbeats(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.heartbeats, "heartbeats", false, "Take in leases, events and other heartbeats, which are otherwise left out unless named")
}

func (f *readFlags) bindShowSecrets(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.showSecrets, "show-secrets", false, "Show the values of Secrets")
}

// read runs an answer on the store, with its output buffered.
func (f *readFlags) read(cmd *cobra.Command, g *globals, args []string, answer func(*browse.Browser, io.Writer) error) error {
	// A read makes garbage fast, and may run on a node that has little memory to spare.
	const heapLimit = 64 << 20
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(min(heapLimit, debug.SetMemoryLimit(-1))))
	b, done, err := f.open(cmd, g, args)
	defer done()
	if err != nil {
		return err
	}
	out, note := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10), b.Note
	b.Heartbeats, b.Viewer.ShowSecrets = f.heartbeats, f.showSecrets
	b.Note = func(s string) {
		_ = out.Flush() // It keeps its error for the last Flush.
		note(s)
	}
	err = answer(b, out)
	return cmp.Or(err, out.Flush())
}

// streamJSON prints a value whose last member is an empty array, and fills that with what each
// adds, so that a long list is never held whole. After a failure with no item it prints nothing.
func streamJSON[Frame, Item any](w io.Writer, frame Frame, each func(add func(Item) error) error) error {
	var whole, one bytes.Buffer
	if err := printJSON(&whole, frame); err != nil {
		return err
	}
	split := bytes.LastIndexByte(whole.Bytes(), ']')
	head, tail := whole.String()[:split], whole.String()[split:]
	margin := "\n" + strings.Repeat("  ", strings.Count(tail, "}"))
	before := head
	err := each(func(item Item) error {
		one.Reset()
		if err := printJSON(&one, item); err != nil {
			return err
		}
		_, err := fmt.Fprint(w, before, strings.ReplaceAll("\n"+strings.TrimSpace(one.String()), "\n", margin+"  "))
		before = ","
		return err
	})
	switch {
	case before != head:
		fmt.Fprint(w, margin, tail)
	case err == nil:
		fmt.Fprint(w, head, tail)
	}
	return err
}
