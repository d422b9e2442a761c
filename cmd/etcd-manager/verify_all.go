package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/text"
)

// parallelChecks hides a bucket's latency, and keeps the decoded segments in flight few.
const parallelChecks = 6

// verifyAll checks every stored file, and fails if any is damaged or could not be read.
func (g *globals) verifyAll(cmd *cobra.Command, identityFile string, asJSON bool) error {
	repo, err := g.openToRead(cmd, identityFile)
	if err != nil {
		return err
	}
	opts, bar := backup.CheckOptions{Parallel: parallelChecks}, newProgressBar(cmd.ErrOrStderr())
	if bar.columns > 0 {
		opts.Progress = func(done, total int) {
			bar.show(operator.Progress{Percent: 100 * done / total, Message: fmt.Sprintf("checked %d of %d files", done, total)})
		}
	}
	found, err := repo.Check(cmd.Context(), opts)
	bar.clear()
	switch {
	case err != nil:
		return err
	case found.Files()+len(found.Damaged) == 0:
		return g.orNoStore(cmd, repo.NoBackup())
	case asJSON:
		if err := printJSON(cmd.OutOrStdout(), found); err != nil {
			return err
		}
	default:
		printChecked(cmd.OutOrStdout(), found)
	}
	var damaged, unread, unmarked error
	if n := len(found.Damaged); n > 0 {
		damaged = fmt.Errorf("the store has %s: put back what a copy of the store has and repeat this, or take a new snapshot with `etcd-manager backup --wait`", text.Count(n, "damaged file"))
	}
	if n := len(found.Unread); n > 0 {
		unread = fmt.Errorf("%s could not be read, which is no sign of damage: mend the cause, and repeat this", text.Count(n, "file"))
	}
	if found.MarkError != "" {
		unmarked = fmt.Errorf("list-backups and restores do not know what was found, since it could not be noted in the store: %s", found.MarkError)
	}
	return errors.Join(damaged, unread, unmarked)
}

func printChecked(w io.Writer, found backup.Checked) {
	for _, f := range found.Damaged {
		fmt.Fprintln(w, text.Clean("DAMAGED "+f.File+": "+f.Problem))
	}
	for _, f := range found.Unread {
		fmt.Fprintln(w, text.Clean("NOT READ "+f.File+": "+f.Problem))
	}
	for _, file := range found.Mended {
		fmt.Fprintln(w, "Whole again:", text.Clean(file))
	}
	fmt.Fprintf(w, "Checked %s, %s and %s of included files (%s): %d damaged.\n",
		text.Count(found.Snapshots, "snapshot"), text.Count(found.Segments, "log segment"), text.Count(found.FileSets, "set"), text.Size(found.Bytes), len(found.Damaged))
	if found.Partly+found.ByChecksum > 0 {
		fmt.Fprintf(w, "No key here opens %d of them: %d matched the checksum of their stored bytes, and of %d only the header was checked. Give their key with --backup-identity-file to check them whole.\n",
			found.Partly+found.ByChecksum, found.ByChecksum, found.Partly)
	}
}
