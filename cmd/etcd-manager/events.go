package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/daemon"
	"etcd-manager/cmd/etcd-manager/internal/locate"
	"etcd-manager/internal/events"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
)

const defaultEvents = 100

func newEventsCommand(g *globals) *cobra.Command {
	var (
		query  events.Query
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "events",
		Short: "List what happened to the cluster, and who asked for what",
		Long: `List the whole cluster's steps, alarms, verdicts, leaders and requests, oldest
first, whichever node led at the time. The store keeps them for 90 days.

With --backup-store it needs no node. On a node it adds what the managers
have not stored yet, and so also works while the store is down.`,
		Example: `  sudo etcd-manager events
  etcd-manager events --backup-store s3://backups/main --since 2h --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if query.Limit < 0 {
				return usageError(errors.New("--limit is negative: give a number of events, or 0 for all"))
			}
			if !query.Since.IsZero() && !cmd.Flags().Changed("limit") {
				query.Limit = 0
			}
			s, err := g.openStore(cmd)
			if s == nil && !daemonStopped(err) {
				return err
			}
			found, warnings, err := gatherEvents(cmd.Context(), g.flags, g.target, s, err, query)
			if err == nil && len(found)+len(warnings) == 0 {
				err = g.noStore(cmd)
			}
			if err != nil {
				return err
			}
			g.warn(cmd.ErrOrStderr(), warnings...)
			if asJSON {
				return printJSON(cmd.OutOrStdout(), append([]model.Event{}, found...))
			}
			if query.Limit > 0 && len(found) == query.Limit && !cmd.Flags().Changed("limit") {
				g.say(cmd.ErrOrStderr(), fmt.Sprintf("These are the last %d; --since or --limit shows more.", query.Limit))
			}
			return printEvents(cmd.OutOrStdout(), found, g.advise)
		},
	}
	cmd.Flags().Func("since", `Show all from this `+"`time`"+` on, like 2h, "3 days ago" or 2026-12-25T09:30:00Z`, func(value string) (err error) {
		if query.Since, err = text.ParseTime(value+" ago", time.Now()); err != nil {
			query.Since, err = text.ParseTime(value, time.Now())
		}
		return err
	})
	cmd.Flags().IntVar(&query.Limit, "limit", defaultEvents, "Show only the last `number` of events; 0 shows all, as --since does by default")
	cmd.Flags().BoolVar(&asJSON, "json", false, "Print a JSON array with an object for each event")
	return cmd
}

// daemonStopped reports whether a store was not found for want of a daemon to ask.
func daemonStopped(err error) bool {
	_, dialled := errors.AsType[*net.OpError](err)
	return dialled && !errors.Is(err, fs.ErrPermission)
}

// gatherEvents joins the store's events and the managers'. It fails only if neither can be
// had. StoreErr is why the store is not to be asked, if that is known already.
func gatherEvents(ctx context.Context, flags text.Locator, target locate.Target, s store.Store, storeErr error, query events.Query) (found []model.Event, warnings []string, err error) {
	if storeErr == nil {
		found, warnings, storeErr = events.Read(ctx, s, query)
	}
	kept, gaps, nodeErr := nodeEvents(ctx, flags, target)
	switch {
	case ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case storeErr != nil && nodeErr != nil && len(found) == 0:
		return nil, nil, fmt.Errorf("the store cannot be read: %w; and %w", storeErr, nodeErr)
	case storeErr != nil:
		warnings = append(warnings, fmt.Sprintf("the store cannot be read, so older events may be missing: %v", storeErr))
		warnings = append(warnings, gaps...)
	}
	return query.Choose(append(found, kept...)), warnings, nil
}

// nodeEvents asks this node's daemon, which asks its peers, and else reads what it has saved.
func nodeEvents(ctx context.Context, flags text.Locator, target locate.Target) (found []model.Event, gaps []string, err error) {
	elsewhere := errors.New("this machine keeps no events of that cluster: run this on one of its nodes")
	node, err := locate.Open(flags)
	if err != nil {
		return nil, nil, err
	}
	cluster := target.Cluster.Name
	switch names := node.Clusters(); {
	case target.OnNode && cluster != "":
	case target.Cluster.BackupStore != "" || node.Flags().Store != "":
		return nil, nil, elsewhere
	case node.Flags().Cluster != "":
		cluster = node.Flags().Cluster
	case len(names) == 1:
		cluster = names[0]
	default:
		return nil, nil, elsewhere
	}
	if account, err := daemon.EventsTopic.Ask(ctx, node.StateDir, cluster); err == nil {
		if len(account.Silent) > 0 {
			gaps = []string{"what these members saw is missing, since their managers do not answer: " + model.JoinNames(account.Silent)}
		}
		return account.Events, gaps, nil
	}
	if found, err = events.ReadLocal(node.StateDir, cluster); errors.Is(err, fs.ErrNotExist) {
		err = elsewhere
	}
	return found, []string{"this node's daemon does not answer, so these are only the events that it saw itself"}, err
}

func printEvents(w io.Writer, all []model.Event, advise func(string) string) error {
	if len(all) == 0 {
		_, err := fmt.Fprintln(w, "No events.")
		return err
	}
	table := text.Table(w)
	fmt.Fprintln(table, "TIME\tKIND\tWHO\tWHAT")
	for _, e := range all {
		who, what := string(e.Member), e.Message
		if e.Kind == model.EventRequest {
			who = cmp.Or(e.By.String(), "unknown")
		}
		if e.Error != "" {
			what += "; failed: " + e.Error
		}
		cells := []string{e.Time.UTC().Format(time.RFC3339), string(e.Kind), who, advise(what)}
		for i := range cells {
			cells[i] = text.Clean(cells[i])
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
