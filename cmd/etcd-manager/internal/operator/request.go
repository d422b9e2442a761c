// Package operator is the operator's side of the store: it checks a request
// against what the store says of the cluster, queues it and follows it. These
// checks only spare a wait; the coordinator makes its own, on fresh facts.
package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/status"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
)

// Cluster is what a store said of its cluster at one moment.
type Cluster struct {
	controlfile.View
	Files *controlfile.Files
	// Name is the cluster that the operator means, if that is known.
	Name string
	// By is who asks.
	By model.Asker

	location string
	now      time.Time
	// status is the coordinator's last report, or nil; noStatus then says why.
	status   *model.Status
	noStatus string
	// stored is the end of the latest generation's history, once Weigh has looked.
	stored      model.Span
	storedError error
}

// Load reads the control files, and writes nothing.
func Load(ctx context.Context, s store.Store) (*Cluster, error) {
	c := &Cluster{Files: controlfile.New(s), location: s.String(), now: time.Now()}
	var err error
	if c.View, err = c.Files.Read(ctx); err != nil {
		return nil, err
	}
	report, err := c.Files.Status(ctx)
	_, newer := errors.AsType[*model.NewerFormatError](err)
	switch {
	case err == nil:
		c.status = &report
	case errors.Is(err, store.ErrNotFound):
		c.noStatus = "no manager has reported to this store"
	case errors.Is(err, controlfile.ErrInvalid) && !newer:
		c.noStatus = err.Error()
	default:
		return nil, err
	}
	return c, nil
}

// current reports whether the status may be taken to describe the present.
func (c *Cluster) current() bool {
	return c.status != nil && !status.NewAnswer(*c.status, status.FromStore, c.now).Stale &&
		(c.Latest == nil || c.Latest.Token == c.status.Generation)
}

// lastReport names the status, which must exist, by its age.
func (c *Cluster) lastReport() string {
	return fmt.Sprintf("the last report (%s ago)", text.Age(c.now.Sub(c.status.Time)))
}

// RequireCluster catches a mistyped store, in which a request would lie unseen.
func (c *Cluster) RequireCluster() error {
	if c.SpecMissing && !c.Created && c.Latest == nil && c.status == nil {
		return fmt.Errorf("%s holds no sign of a cluster: check --backup-store", c.location)
	}
	return nil
}

// Queue stores a command for the latest recorded generation. If the same request
// is waiting already, it returns that one and false.
func (c *Cluster) Queue(ctx context.Context, command model.Command) (queued model.Command, added bool, err error) {
	return c.queue(command, func(command model.Command) (model.Command, error) { return c.Files.Queue(ctx, command) })
}

func (c *Cluster) queue(command model.Command, add func(model.Command) (model.Command, error)) (queued model.Command, added bool, err error) {
	command.Generation, command.Cluster, command.By = c.generation(), c.Name, c.By
	for _, q := range c.Commands {
		// A backup that has begun may miss what was written since.
		if c.live(q) && sameRequest(q, command) && (q.Result == nil || q.Kind != model.CommandBackup) {
			return q, false, nil
		}
	}
	queued, err = add(command)
	return queued, err == nil, err
}

func (c *Cluster) generation() model.Token {
	if c.Latest == nil {
		return ""
	}
	return c.Latest.Token
}

// live reports whether a queued command can still run.
func (c *Cluster) live(q model.Command) bool {
	return !q.Result.Done() && (q.Upstream || !Expired(q, c.now) && q.Generation == c.generation())
}

// Expired reports whether a command has waited too long to start.
func Expired(c model.Command, now time.Time) bool {
	return !c.Upstream && c.Result == nil && now.Sub(c.Created) > model.CommandLifetime
}

func sameRequest(a, b model.Command) bool {
	return a.Kind == b.Kind && a.Restore.Backup == b.Restore.Backup && a.Restore.Revision == b.Restore.Revision && a.Restore.Until.Equal(b.Restore.Until) &&
		a.MemberCount == b.MemberCount && a.SurvivorOnly == b.SurvivorOnly && a.LostAll == b.LostAll && a.Keep == b.Keep && a.Objects.Digest == b.Objects.Digest &&
		slices.Equal(a.Lost, b.Lost) && slices.Equal(a.Members, b.Members)
}

// Withdraw takes off the queue the command with an ID, or every restore of the
// backup with that name, and returns those that it took.
func (c *Cluster) Withdraw(ctx context.Context, name string) (withdrawn []model.Command, err error) {
	for _, q := range c.Commands {
		if string(q.ID) != name && (q.Kind != model.CommandRestore || q.Restore.Backup != name) {
			continue
		}
		if err := c.Files.Withdraw(ctx, q); err != nil {
			return withdrawn, err
		}
		withdrawn = append(withdrawn, q)
	}
	return withdrawn, nil
}
