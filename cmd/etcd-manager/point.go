package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// pointFlags name one state of the past.
type pointFlags struct {
	backup.Request
	identityFile string
}

func (p *pointFlags) bind(cmd *cobra.Command) {
	bindMoment(cmd, &p.Request, "to", "Stop the change log at")
	bindIdentityFile(cmd, &p.identityFile)
}

// bindMoment adds --SIDE-time and --SIDE-revision, whose help starts with some words.
func bindMoment(cmd *cobra.Command, req *backup.Request, side, help string) {
	bindTime(cmd, &req.ToTime, side+"-time", help)
	cmd.Flags().Func(side+"-revision", help+" this `revision`", func(value string) (err error) {
		if req.ToRevision, err = strconv.ParseInt(strings.TrimSpace(value), 10, 64); err != nil || req.ToRevision < 1 {
			return errors.New("write a revision, which is a whole number from 1")
		}
		return nil
	})
}

func bindTime(cmd *cobra.Command, t *time.Time, name, help string) {
	cmd.Flags().Func(name, help+" this `time`"+`, like 2026-12-25T09:30:00Z or "10m ago"`, func(value string) (err error) {
		*t, err = text.ParseTime(value, time.Now())
		return err
	})
}

func bindIdentityFile(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "backup-identity-file", "", "The `file` of age private keys that decrypt backups; on a node, the daemon's by default")
}

// resolve pins the state that the flags and an optional name mean.
func (p *pointFlags) resolve(cmd *cobra.Command, g *globals, names []string) (*backup.Repository, backup.Resolved, error) {
	if p.ToRevision != 0 && !p.ToTime.IsZero() {
		return nil, backup.Resolved{}, usageError(errors.New("give --to-time or --to-revision, not both"))
	}
	p.Name = model.LatestBackup
	if len(names) > 0 {
		p.Name = names[0]
	}
	repo, err := g.openToRead(cmd, p.identityFile)
	if err != nil {
		return nil, backup.Resolved{}, err
	}
	resolved, err := repo.Resolve(cmd.Context(), p.Request)
	if err == nil && resolved.Warning != "" {
		g.warn(cmd.ErrOrStderr(), resolved.Warning)
	}
	return repo, resolved, g.orNoStore(cmd, err)
}

func describePoint(r backup.Resolved) string {
	state := fmt.Sprintf("the state of %s (%s ago)", r.Time.UTC().Format(time.RFC3339), text.Age(time.Since(r.Time)))
	if !r.Point.Until.IsZero() {
		return state + ", whose revision the managers find in the encrypted log"
	}
	if r.Revision != 0 {
		state += fmt.Sprint(", at revision ", r.Revision)
	}
	return state
}
