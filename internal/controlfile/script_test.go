package controlfile

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
)

func TestAScriptStaysAsLongAsItsCommandOrResult(t *testing.T) {
	s, err := stores.Open(t.TempDir(), nil)
	need.NoError(t, err)
	f, ctx := New(s), t.Context()
	queue := func() model.Command {
		c, err := f.QueueWithScript(ctx, model.Command{Kind: model.CommandRestoreObjects}, []byte("script"))
		need.NoError(t, err)
		return c
	}
	queued, ended, withdrawn := queue(), queue(), queue()
	need.NoError(t, errors.Join(f.Withdraw(ctx, withdrawn), f.SetResult(ctx, ended, model.CommandResult{State: model.CommandSucceeded})))
	_, err = f.Script(ctx, withdrawn.ID)
	need.NoError(t, err)

	f.now = func() time.Time { return time.Now().Add(2 * model.CommandLifetime) }
	need.NoError(t, f.pruneResults(ctx))
	for _, c := range []model.Command{queued, ended} {
		_, err := f.Script(ctx, c.ID)
		need.NoError(t, err)
	}
	if _, err := f.Script(ctx, withdrawn.ID); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("the script of a command that was withdrawn days ago: %v", err)
	}
}

func TestAScriptPastTheLimitIsNeitherStoredNorRead(t *testing.T) {
	dir := t.TempDir()
	s, err := stores.Open(dir, nil)
	need.NoError(t, err)
	f, ctx, command := New(s), t.Context(), model.Command{Kind: model.CommandRestoreObjects}
	_, err = f.QueueWithScript(ctx, command, make([]byte, scriptLimit+1))
	need.Error(t, err, "larger than the limit of 96 MiB", "select fewer")
	if left, err := s.List(ctx, ""); err != nil || len(left) > 0 {
		t.Errorf("the store has %v, %v", left, err)
	}

	c, err := f.QueueWithScript(ctx, command, []byte("script"))
	need.NoError(t, err)
	need.NoError(t, os.Truncate(filepath.Join(dir, scriptsDir, string(c.ID)+scriptSuffix), scriptLimit+1))
	_, err = f.Script(ctx, c.ID)
	wantInvalid(t, err, "larger than the limit")
}
