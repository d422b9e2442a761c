package keeper_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/metadata"

	"etcd-manager/backup"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/etcdbin"
)

// asRoot is a context in which any client of the server acts as root.
func asRoot(t *testing.T, s *Server) context.Context {
	token := Must(s.Authenticate(t.Context(), "root", "secret")).Token
	return metadata.AppendToOutgoingContext(t.Context(), rpctypes.TokenFieldNameGRPC, token)
}

func TestUsersAndRolesAreKept(t *testing.T) {
	for _, version := range []string{etcdbin.V35Old, etcdbin.V35, etcdbin.V36, etcdbin.V37} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			live, r := startNode(t, Release(t, version), filepath.Join(t.TempDir(), "data")), NewStore(t).Repo()
			Must(live.UserAdd(t.Context(), "root", "secret"))
			Must(live.UserGrantRole(t.Context(), "root", "root"))
			Must(live.AuthEnable(t.Context()))
			connect := func() (*clientv3.Client, error) {
				return clientv3.New(clientv3.Config{Endpoints: live.Endpoints(), Username: "root", Password: "secret", Logger: zap.NewNop()})
			}
			root, d := Must(connect()), live.Duty()
			defer root.Close()
			d.Client, d.Feed = root, connect
			k, stop := Keep(t, r, Options(t), d)
			// The change log knows nothing of roles, so this takes a snapshot.
			Must(root.RoleAdd(t.Context(), "later"))
			want := Must(root.AuthStatus(t.Context())).AuthRevision
			Await(t, "a snapshot with the role", k, func(model.BackupStatus) bool {
				return Must(r.ReadEnding(t.Context(), Must(r.Catalog(t.Context())), d.Token)).AuthRevision == want
			})
			revision := Must(root.Put(t.Context(), "/k", "v")).Header.Revision
			AwaitLatest(t, r, revision)
			stop()
			live.Process.Kill()

			if v := Must(restore.Verify(t.Context(), r, model.RestorePoint{Backup: model.LatestBackup}, Workspace(t, live.Binary))); v.Revision != revision {
				t.Errorf("verified %+v", v)
			}
			w := Workspace(t, live.Binary)
			recovered := Found(t, w, Must(restore.PrepareRecovery(t.Context(), r, live.DataDir, "first", w)))
			for _, s := range []*Server{Restore(t, r, backup.Request{Name: model.LatestBackup}, live.Binary), recovered} {
				if _, err := s.Get(t.Context(), "/k"); !errors.Is(err, rpctypes.ErrUserEmpty) {
					t.Errorf("a stranger got %v", err)
				}
				ctx := asRoot(t, s)
				Must(s.RoleGet(ctx, "later"))
				if Must(s.Get(ctx, "/k")).Count != 1 {
					t.Error("the key is missing")
				}
			}
		})
	}
}
