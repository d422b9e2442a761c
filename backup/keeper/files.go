package keeper

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup/included"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	defaultIncludeInterval = 10 * time.Second
	// gatherLimit is how long a mount that hangs may hold a snapshot up.
	gatherLimit = 10 * time.Second
	// shownProblems is how many unreadable paths the status names.
	shownProblems = 3
)

// gathered is the included files at one moment. Set is empty if none could be read.
type gathered struct {
	set      catalog.FileSet
	files    []included.File
	problems []string
}

// gather never runs twice at once, since a read that hangs cannot be ended.
func (k *Keeper) gather(ctx context.Context) gathered {
	ctx, cancel := context.WithTimeout(ctx, gatherLimit)
	defer cancel()
	result := make(chan gathered, 1)
	if k.gathering.Acquire(ctx, 1) == nil {
		go wait.LogPanic(ctx, func() {
			defer k.gathering.Release(1)
			var g gathered
			if g.files, g.problems = k.opts.Include.Gather(); len(g.files) > 0 {
				var err error
				if g.set, err = k.repo.NameFiles(g.files, len(g.problems) > 0, k.opts.IncludeSecret, time.Now()); err != nil {
					g.problems = append(g.problems, err.Error())
				}
			}
			result <- g
		})
	}
	select {
	case g := <-result:
		return g
	case <-ctx.Done():
		return gathered{problems: []string{fmt.Sprintf("the paths were not read within %s", gatherLimit)}}
	}
}

// storeFiles returns the set for the next snapshot, or none. No failure here stops a backup.
func (k *Keeper) storeFiles(ctx context.Context) catalog.FileSet {
	if len(k.opts.Include.List) == 0 {
		return ""
	}
	g := k.gather(ctx)
	if g.set != "" {
		if err := k.repo.PutFiles(ctx, g.set, g.files); err != nil {
			g.set, g.problems = "", append([]string{err.Error()}, g.problems...)
		}
	}
	k.noteProblems(ctx, g.problems)
	return g.set
}

func (k *Keeper) noteProblems(ctx context.Context, problems []string) {
	if ctx.Err() != nil {
		return
	}
	text := strings.Join(problems[:min(len(problems), shownProblems)], "; ")
	if more := len(problems) - shownProblems; more > 0 {
		text += fmt.Sprintf("; and %d more", more)
	}
	text = strings.ReplaceAll(text, "`", "'") // A backtick would make a file's name read as advice.
	var changed bool
	k.locked(func() { changed, k.filesProblem = text != k.filesProblem, text })
	if changed && text != "" {
		klog.FromContext(ctx).Error(nil, "Some of --backup-include is not stored; backups go on", "problem", text)
	}
}

// keepFiles asks for a snapshot when the files have changed: the log may soon hold values that
// only a new key opens. Files that never rest get ever fewer snapshots of their own.
func (k *Keeper) keepFiles(ctx context.Context, _ *session) {
	interval := k.opts.IncludeInterval
	restless := wait.Backoff{Min: interval, Max: max(k.opts.Interval, interval)}
	for pause := interval; wait.For(ctx, pause) == nil; {
		g := k.gather(ctx)
		var stored, due bool
		k.locked(func() {
			stored = g.set == "" || slices.Equal(k.newest.FileSets(), []catalog.FileSet{g.set}) || g.set == k.newest.PartialFiles
			due = k.wanted > k.served || !k.writing.IsZero()
		})
		switch pause = interval; {
		case stored:
			k.noteProblems(ctx, g.problems)
			restless.Reset()
		case !due:
			k.askForSnapshot()
			pause = restless.Next()
		}
	}
}

// removeUnusedFiles never runs beside a snapshot, which may be about to name an old set again.
func (k *Keeper) removeUnusedFiles(ctx context.Context) error {
	if err := k.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer k.turn.Release(1)
	return k.repo.RemoveUnusedFiles(ctx)
}

// Keep takes a snapshot that retention leaves alone, and returns its name.
func (k *Keeper) Keep(ctx context.Context, d Duty, label string, request model.CommandID) (string, error) {
	return k.repo.Keep(ctx, label, request, func() (string, error) { return k.Snapshot(ctx, d) })
}
