package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

func newListDrillsCommand(g *globals) *cobra.Command {
	var (
		asJSON bool
		last   int
	)
	cmd := &cobra.Command{
		Use:     "list-drills",
		Short:   "List the records of the daemon's restore drills and daily checks",
		Example: "  etcd-manager list-drills --backup-store s3://backups/main",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if last < 1 {
				return usageError(errors.New("--last must be at least 1"))
			}
			repo, err := g.openBackups(cmd, backup.Encryption{})
			if err != nil {
				return err
			}
			records, err := repo.Records(cmd.Context(), last)
			if err == nil && len(records.Drills)+len(records.Checks) == 0 {
				err = g.noStore(cmd)
			}
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), records)
			}
			return printRecords(cmd.OutOrStdout(), records)
		},
	}
	cmd.Flags().IntVar(&last, "last", backup.Shares, "The `number` of passed drills, of failed ones and of checks to show")
	cmd.Flags().BoolVar(&asJSON, "json", false, "Print JSON")
	return cmd
}

func printRecords(w io.Writer, records backup.Records) error {
	table := text.Table(w)
	if len(records.Drills) == 0 {
		fmt.Fprintln(table, "The store has no record of a drill. The first is due a day after the first backup, by default; encrypted backups need --backup-identity-file for it.")
	} else {
		fmt.Fprintln(table, "DRILL\tBACKUP\tRESULT")
	}
	for _, d := range records.Drills {
		fmt.Fprintf(table, "%s\t%s\t%s\n", d.Time.UTC().Format(time.RFC3339), text.Clean(d.Backup), text.Clean(drillResult(d)))
	}
	if len(records.Checks) > 0 {
		fmt.Fprintln(table, "\nDAILY CHECK\tSHARE\tFILES\tSIZE\tHEADER ONLY\tNOT READ\tDAMAGED")
	}
	for _, c := range records.Checks {
		fmt.Fprintf(table, "%s\t%d of %d\t%d\t%s\t%d\t%d\t%d\n", c.Time.UTC().Format(time.RFC3339), c.Share, backup.Shares, c.Files, text.Size(c.Bytes), c.Partly, c.Unread, c.Damaged)
	}
	return table.Flush()
}

func drillResult(d backup.Drill) string {
	switch {
	case d.Passed.IsZero():
		return "FAILED: " + d.Error
	case d.Revision == 0: // The first release recorded no more.
		return "passed"
	}
	result := fmt.Sprintf("passed in %.1fs: %s at revision %d", d.Seconds, describeKeys(d.Keys), d.Revision)
	if objects := describeObjects(d.Objects); objects != "" {
		result += "; " + objects
	}
	return result
}

func describeKeys(keys int64) string {
	if keys < 0 {
		return "keys that etcd's authentication hides"
	}
	return text.Count(int(keys), "key")
}

// describeObjects is empty for data that is not Kubernetes'.
func describeObjects(d model.Decoding) string {
	if d.Decoded+d.Encrypted == 0 {
		return ""
	}
	return fmt.Sprintf("%s decoded, %d encrypted at rest, %d undecodable", text.Count(int(d.Decoded), "object"), d.Encrypted, d.Undecodable)
}
