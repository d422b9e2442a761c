package controlfile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

func newID(created time.Time, unique []byte) model.CommandID {
	return model.CommandID(fmt.Sprintf("%s-%x", created.UTC().Format("20060102T150405.000Z"), unique))
}

// checkID keeps an ID to one path element, other than upstream's file name.
func checkID(id model.CommandID) error {
	if model.Name(id).Validate() != nil || isUpstreamCommand(commandKey(commandsDir, id)) {
		return fmt.Errorf("%.140q is not a command's ID: list-commands shows them", id)
	}
	return nil
}

func commandKey(dir string, id model.CommandID) string { return dir + string(id) + ".json" }

// commandID is empty unless key is a command's file in dir.
func commandID(dir, key string) model.CommandID {
	id := model.CommandID(strings.TrimSuffix(strings.TrimPrefix(key, dir), ".json"))
	if key != commandKey(dir, id) || checkID(id) != nil {
		return ""
	}
	return id
}

// lostAllKind is the stored kind of a restore with LostAll. An older manager would ignore the
// field, and restore over a cluster that serves; this kind it refuses.
const lostAllKind model.CommandKind = "restore-backup-lost-all"

func asQueued(c model.Command) model.Command {
	if c.Kind == model.CommandRestore && c.LostAll {
		c.Kind = lostAllKind
	}
	return c
}

func checkCommand(c model.Command) error {
	if err := checkID(c.ID); err != nil {
		return err
	}
	for _, name := range slices.Concat(c.Lost, c.Members) {
		if err := name.Validate(); err != nil {
			return err
		}
	}
	switch c.Kind {
	case model.CommandRestore:
		if c.Restore.Backup == "" || c.Restore.Revision < 0 {
			return errors.New("a restore must name a backup, and no negative revision")
		}
	case model.CommandKeep:
		return model.CheckKeptName(c.Keep)
	case model.CommandReplaceMember:
		if len(c.Members) != 1 {
			return errors.New("replace-member must name one member")
		}
	case model.CommandMoveLeader:
		if len(c.Members) > 1 {
			return errors.New("move-leader may name only one member")
		}
	case model.CommandRecover, model.CommandReset, model.CommandBackup, model.CommandDefrag, model.CommandCompact, model.CommandRemoveMembers:
	case model.CommandRestoreObjects, model.CommandFlush:
	default:
		return fmt.Errorf("this release knows no command %.40q", c.Kind)
	}
	return nil
}

// identify gives a command the time and the ID that it lacks.
func (f *Files) identify(c model.Command) model.Command {
	if c.Created.IsZero() {
		c.Created = f.now().UTC()
	}
	if c.ID == "" {
		unique := make([]byte, 4)
		_, _ = rand.Read(unique) // It never fails.
		c.ID = newID(c.Created, unique)
	}
	return c
}

// Queue stores a command, and returns it with its ID and time. An ID that is
// queued already, or has a result, fails with store.ErrExists.
func (f *Files) Queue(ctx context.Context, c model.Command) (model.Command, error) {
	c.Result, c.Upstream = nil, false
	given := c.ID != ""
	c = f.identify(c)
	if err := checkCommand(c); err != nil {
		return c, err
	}
	if given {
		if done, err := f.finalResult(ctx, c.ID); err != nil {
			return c, err
		} else if done != nil {
			return c, fmt.Errorf("command %s: %w", c.ID, store.ErrExists)
		}
	}
	err := save(ctx, f, f.create, commandKey(commandsDir, c.ID), asQueued(c))
	if !given && errors.Is(err, store.ErrExists) {
		err = nil // Only a retry of this very write can have taken a random ID.
	}
	return c, err
}

// command reads a listed command of either kind, without its result.
func (f *Files) command(ctx context.Context, o store.Object, maxAge time.Duration) (model.Command, error) {
	data, err := f.fetch(ctx, o, maxAge)
	if err != nil {
		return model.Command{}, err
	}
	return decodeCommand(f.name(o.Key), o.Key, data)
}

func decodeCommand(name, key string, data []byte) (c model.Command, err error) {
	if isUpstreamCommand(key) {
		c, err = parseUpstreamCommand(key, data)
	} else {
		if c, err = decode[model.Command](name, data); err != nil {
			return model.Command{}, err
		}
		c.Result, c.Upstream = nil, false
		if c.Kind == lostAllKind {
			c.Kind, c.LostAll = model.CommandRestore, true
		}
		if err = checkCommand(c); err == nil && c.ID != commandID(commandsDir, key) {
			err = fmt.Errorf("it holds the command %s", c.ID)
		}
	}
	if err != nil {
		return model.Command{}, invalidError{fmt.Errorf("%s cannot be used: %w", name, err)}
	}
	return c, nil
}

// Pending reports whether c is still queued, and has not ended.
func (f *Files) Pending(ctx context.Context, c model.Command) (bool, error) {
	key, err := f.queueKey(ctx, c)
	if err != nil || key == "" {
		return false, err
	}
	if _, err := f.get(ctx, key); errors.Is(err, store.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	done, err := f.finalResult(ctx, c.ID)
	return err == nil && done == nil, err
}

// Withdraw takes c off the queue. It writes no result, because a coordinator
// that is past the point of no return still finishes, and then writes its own.
func (f *Files) Withdraw(ctx context.Context, c model.Command) error {
	key, err := f.queueKey(ctx, c)
	if err == nil && key != "" {
		err = f.end(ctx, key, func() error { return nil })
	}
	if err != nil {
		return err
	}
	return f.drop(ctx, commandKey(progressDir, c.ID))
}

// queueKey is where c is queued, or "" for one of upstream's that is gone.
func (f *Files) queueKey(ctx context.Context, c model.Command) (string, error) {
	if err := checkID(c.ID); err != nil {
		return "", err
	}
	if c.Upstream {
		return f.upstreamKey(ctx, c.ID)
	}
	return commandKey(commandsDir, c.ID), nil
}
