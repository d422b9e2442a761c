package backup

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/metadata"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
)

// asRoot is a context in which any client of the server acts as root.
func asRoot(t *testing.T, s *server) context.Context {
	token := must(s.Authenticate(t.Context(), "root", "secret")).Token
	return metadata.AppendToOutgoingContext(t.Context(), rpctypes.TokenFieldNameGRPC, token)
}

func TestUsersAndRolesAreKept(t *testing.T) {
	for _, version := range []string{etcdbin.V35Old, etcdbin.V35, etcdbin.V36, etcdbin.V37} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			live, r := startNode(t, release(t, version), filepath.Join(t.TempDir(), "data")), newStore(t).repo()
			must(live.UserAdd(t.Context(), "root", "secret"))
			must(live.UserGrantRole(t.Context(), "root", "root"))
			must(live.AuthEnable(t.Context()))
			connect := func() (*clientv3.Client, error) {
				return clientv3.New(clientv3.Config{Endpoints: live.Endpoints(), Username: "root", Password: "secret", Logger: zap.NewNop()})
			}
			root, d := must(connect()), live.duty()
			defer root.Close()
			d.Client, d.Feed = root, connect
			k, stop := keep(t, r, options(t), d)
			// The change log knows nothing of roles, so this takes a snapshot.
			must(root.RoleAdd(t.Context(), "later"))
			want := must(root.AuthStatus(t.Context())).AuthRevision
			await(t, "a snapshot with the role", k, func(s model.BackupStatus) bool {
				newest, _ := must(r.catalog(t.Context())).Find(s.Newest)
				return must(r.readFacts(t.Context(), newest)).AuthRevision == want
			})
			revision := must(root.Put(t.Context(), "/k", "v")).Header.Revision
			awaitLatest(t, r, revision)
			stop()
			live.process.Kill()

			if v := must(r.Verify(t.Context(), model.RestorePoint{Backup: Latest}, workspace(t, live.binary))); v.Revision != revision {
				t.Errorf("verified %+v", v)
			}
			w := workspace(t, live.binary)
			recovered := found(t, w, must(r.PrepareRecovery(t.Context(), live.dataDir, "first", w)))
			for _, s := range []*server{restore(t, r, Request{Name: Latest}, live.binary), recovered} {
				if _, err := s.Get(t.Context(), "/k"); !errors.Is(err, rpctypes.ErrUserEmpty) {
					t.Errorf("a stranger got %v", err)
				}
				ctx := asRoot(t, s)
				if must(s.RoleGet(ctx, "later")); must(s.Get(ctx, "/k")).Count != 1 {
					t.Error("the key is missing")
				}
			}
		})
	}
}
