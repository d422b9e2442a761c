package etcd

import (
	"errors"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

func TestTheManagersUserIsNoWayIn(t *testing.T) {
	eachVersion(t, func(t *testing.T, b model.Binary) {
		n, ctx := newCluster(t, b, 1)[0], t.Context()
		must := func(_ any, err error) { t.Helper(); need.NoError(t, err) }
		must(n.Raw().UserAdd(ctx, User, "planted"))
		if err := n.EnsureUser(ctx, false); !errors.Is(err, ErrUserUnfinished) {
			t.Fatalf("another's user of our name gave %v", err)
		}
		need.NoError(t, n.EnsureUser(ctx, true))

		before := n.serving().Applied
		need.NoError(t, n.EnsureUser(ctx, false))
		n.await("the one entry that a check costs", func(s *model.EtcdStatus) bool { return s.Applied > before })

		must(n.Raw().UserAddWithOptions(ctx, "root", "", &clientv3.UserAddOptions{NoPassword: true}))
		must(n.Raw().UserGrantRole(ctx, "root", Role))
		must(n.Raw().AuthEnable(ctx))
		for _, password := range []string{"planted", ""} {
			if _, err := n.Raw().Authenticate(ctx, User, password); err == nil {
				t.Errorf("the password %q is accepted", password)
			}
		}
		if refusal := n.Refusal(n.EnsureUser(ctx, false)); !strings.Contains(refusal, "--etcd-insecure") {
			t.Errorf("without a certificate, the refusal is %q", refusal)
		}
	})
}
