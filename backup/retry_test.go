package backup

import (
	"testing"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

func TestAFailedSnapshotOnRequestIsTakenAgain(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	k, _ := keep(t, s.repo(), options(t), live.duty())
	first := k.Status().Newest
	s.down.Store(true)
	if name, err := k.Snapshot(t.Context(), live.duty()); err == nil {
		t.Fatalf("took %s with the store down", name)
	}
	s.down.Store(false)
	await(t, "another snapshot", k, func(s model.BackupStatus) bool { return s.Newest != first && s.Error == "" })
}
