package controller

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/connectivity"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/undelete"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// After a flush the store is read so often, and so many times: a restore-objects is about to follow.
const (
	expectInterval = 500 * time.Millisecond
	expectRounds   = 12
)

// serve starts the job of a restore-objects, or of the flush before one.
func (c *Controller) serve(ctx context.Context, command model.Command) error {
	b := c.backups
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.request.Running() {
		return errors.New("another request is under way")
	}
	b.request = b.request.Begin(model.JobID(command.ID))
	duty := b.duty()
	c.work.Go(func() {
		var summary string
		err := wait.Contain(func() (err error) {
			if command.Kind == model.CommandFlush {
				summary = "the store has every change that was made before"
				return c.opts.Keeper.CatchUp(ctx, duty)
			}
			summary, err = c.putBack(ctx, command, duty)
			return err
		})
		b.mu.Lock()
		b.request = b.request.End(time.Now(), err)
		b.request.Summary, b.request.Refused = summary, backup.IsRefusal(err)
		b.mu.Unlock()
		c.opts.Wake.Send()
		for i := 0; command.Kind == model.CommandFlush && i < expectRounds && wait.For(ctx, expectInterval) == nil; i++ {
			c.store.now.Send()
		}
	})
	return nil
}

func (c *Controller) putBack(ctx context.Context, command model.Command, duty keeper.Duty) (string, error) {
	// The client outlives a generation. This connection reaches only the process that serves now.
	feed, err := duty.Feed()
	if err != nil {
		return "", err
	}
	defer feed.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := c.reachesGeneration(ctx, feed, duty.Token); err != nil {
		return "", err
	}
	c.work.Go(func() { feed.ActiveConnection().WaitForStateChange(ctx, connectivity.Ready); cancel() })
	b := c.backups
	return undelete.Writer{
		KV: feed, Repository: c.opts.Repository, Files: c.opts.Files, TempDir: filepath.Dir(c.opts.Member.DrillDir()),
		Progress: func(percent int) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.request.Percent = percent
		},
	}.Apply(ctx, command)
}

func (c *Controller) reachesGeneration(ctx context.Context, feed *clientv3.Client, token model.Token) error {
	ctx, cancel := context.WithTimeout(ctx, etcdCallLimit)
	defer cancel()
	if _, err := feed.Get(ctx, "\x00", clientv3.WithCountOnly()); err != nil {
		return fmt.Errorf("reaching etcd: %w", err)
	}
	if c.opts.Member.State().Known.Token() != token {
		return errors.New("the cluster has been restored, recovered or reset")
	}
	return nil
}

func (b *backups) served() model.Job {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.request
}
