package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/backup/mirror"
	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/store/stores"
	"etcd-manager/internal/text"
)

// copyMemoryLimit has the uploads' buffers collected before they double the heap.
const copyMemoryLimit = 90 << 20

type copyStoreOptions struct {
	*globals
	asOf                   time.Time
	fromEnvFile, toEnvFile string
	asJSON                 bool
}

func newCopyStoreCommand(g *globals) *cobra.Command {
	o := &copyStoreOptions{globals: g}
	cmd := &cobra.Command{
		Use:   "copy-store FROM TO",
		Short: "Copy a store once, as it is or as it was",
		Long: `Copy the backups, change log, spec and records of a store to another, of any kind,
which can then serve as --backup-store. Requests, the pause and the status stay
behind. No backup in TO is overwritten or deleted, so run it again to go on.

Both sides use this process's variables, unless they have their own: in a file,
or named like COPY_FROM_S3_ENDPOINT and COPY_TO_S3_ACCESS_KEY_ID.`,
		Example: `  etcd-manager copy-store s3://backups/main gs://backups/main
  etcd-manager copy-store s3://backups/main /srv/rescued --as-of 2026-12-25T09:30:00Z`,
		Args: cobra.ExactArgs(2),
		RunE: o.run,
	}
	bindTime(cmd, &o.asOf, "as-of", "Read a versioned FROM as it was at")
	cmd.Flags().StringVar(&o.fromEnvFile, "from-env-file", "", "A `file` of KEY=VALUE lines with the endpoint and keys of FROM alone")
	cmd.Flags().StringVar(&o.toEnvFile, "to-env-file", "", "A `file` of KEY=VALUE lines with the endpoint and keys of TO alone")
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "Print the outcome as a JSON object")
	return cmd
}

func (o *copyStoreOptions) run(cmd *cobra.Command, args []string) error {
	from, to, err := o.open(args[0], args[1])
	if err != nil {
		return usageError(err)
	}
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(copyMemoryLimit))
	bar := newProgressBar(cmd.ErrOrStderr())
	out, err := mirror.Copy(cmd.Context(), from.Store, mirror.Destination{Store: to.Store, Parents: to.Parents}, o.asOf, showCopying(bar))
	bar.clear()
	switch {
	case backup.IsRefusal(err), err != nil && out.FilesToCopy == 0:
		return err
	case err != nil:
		return fmt.Errorf("%w; %d of %d files were copied: run the same command again to go on", err, out.Files, out.FilesToCopy)
	case o.asJSON:
		if err := printJSON(cmd.OutOrStdout(), out); err != nil {
			return err
		}
	default:
		o.say(cmd.OutOrStdout(), fmt.Sprintf("Copied %s (%s) to %s, which had %d already.", text.Count(out.Files, "file"), text.Size(out.Bytes), to, out.FilesHeld))
	}
	if out.Pruned > 0 {
		o.warn(cmd.ErrOrStderr(), fmt.Sprintf("%d backups or segments left %s before their turn: run this again for those that took their place", out.Pruned, from))
	}
	o.warn(cmd.ErrOrStderr(), out.Problems...)
	if len(out.Problems) > 0 {
		return fmt.Errorf("all else was copied, but %s of %s could not be: if someone has changed them, copy to a new place with --as-of", text.Count(len(out.Problems), "file"), from)
	}
	return nil
}

func (o *copyStoreOptions) open(fromURL, toURL string) (from, to stores.Site, err error) {
	switch {
	case o.flags.Store != "":
		return from, to, errors.New("copy-store takes no --backup-store: name both stores as FROM and TO")
	case o.asOf.After(time.Now().Add(backup.ClockSlack)):
		return from, to, errors.New("--as-of is in the future: give a time just before the damage, or leave it out")
	}
	env, err := config.WithEnvFile(os.Environ(), config.WithVariables(o.flags, os.Environ()).EnvFile)
	if err != nil {
		return from, to, err
	}
	if err := config.Export(env); err != nil {
		return from, to, err
	}
	if from, err = openSide("FROM", fromURL, env, o.fromEnvFile); err != nil {
		return from, to, err
	}
	if to, err = openSide("TO", toURL, env, o.toEnvFile); err != nil {
		return from, to, err
	}
	return from, to, to.CheckApart(from)
}

func openSide(side, location string, env []string, envFile string) (stores.Site, error) {
	prefix := "COPY_" + side + "_"
	own, err := config.WithEnvFile(nil, envFile)
	if err != nil {
		return stores.Site{}, fmt.Errorf("%s: %w", side, err)
	}
	switch {
	case strings.TrimSpace(location) == "":
		return stores.Site{}, fmt.Errorf("%s is empty: give a directory or a URL", side)
	case envFile != "" && len(own) == 0:
		return stores.Site{}, fmt.Errorf("%s: %s sets no variable: write the store's endpoint and keys there", side, envFile)
	case envFile != "":
		env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return strings.HasPrefix(entry, prefix) })
	}
	for _, entry := range own {
		env = append(env, prefix+entry)
	}
	site, err := stores.OpenSite(location, env, prefix)
	if err != nil {
		return site, fmt.Errorf("%s: %w", side, err)
	}
	return site, nil
}

// showCopying redraws a terminal ten times a second, and else writes a line every five.
func showCopying(bar progressBar) func(mirror.Outcome) {
	pace, last := 5*time.Second, time.Now()
	if bar.columns > 0 {
		pace = 100 * time.Millisecond
	}
	return func(out mirror.Outcome) {
		if time.Since(last) < pace {
			return
		}
		last = time.Now()
		bar.show(operator.Progress{
			Percent: int(100 * out.Bytes / max(out.BytesToCopy, 1)),
			Message: fmt.Sprintf("%s of %s, %d of %d files", text.Size(out.Bytes), text.Size(out.BytesToCopy), out.Files, out.FilesToCopy),
		})
	}
}
