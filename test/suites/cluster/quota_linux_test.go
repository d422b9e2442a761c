package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/test/kube"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const smallQuota = 32 << 20

func runsWithQuota(bytes int64) rig.Condition {
	return rig.That(fmt.Sprint("every member has a quota of ", bytes), func(s model.Status) bool {
		return !slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return m.Quota != bytes })
	})
}

// wantUnbrokenLog waits until the first backup and the change log restore a revision.
func wantUnbrokenLog(c *rig.Cluster, revision int64) {
	c.T.Helper()
	need.Eventually(c.T, rig.Patience, "an unbroken change log", func(context.Context) error {
		var all []backup.Info
		err := json.Unmarshal([]byte(c.Run("list-backups", "--json")), &all)
		if err == nil && all[0].ToRevision < revision {
			return fmt.Errorf("revision %d is out of the first one's reach: %+v", revision, all)
		}
		return err
	})
}

func logsOf(c *rig.Cluster) (all string) {
	for _, n := range c.Nodes {
		all += n.Log()
	}
	return all
}

func TestAFullDatabase(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "--backup-verify-interval=0")
	c.Env = []string{fmt.Sprint("ETCD_QUOTA_BACKEND_BYTES=", smallQuota)}
	c.Form(3)
	c.Await(runsWithQuota(smallQuota), rig.BackedUp())
	client, options := c.Client(), kube.On(c)
	options.ServerArgs = []string{"--etcd-compaction-interval=20s"}
	api := kube.Start(t, options)
	shop, watched := api.Namespace("shop"), api.Namespace("watched")
	mirror := api.Mirror(watched)

	t.Log("Three quotas' worth of overwrites, with no person")
	value := strings.Repeat("x", 500_000)
	api.Create(shop, kube.Value("big", ""))
	var longest time.Duration
	for i := range 3 * smallQuota / len(value) {
		began := time.Now()
		api.Update(shop, kube.Value("big", fmt.Sprint(i, value)))
		longest = max(longest, time.Since(began))
	}
	t.Logf("The longest write took %s", longest)
	if longest >= 20*time.Second {
		t.Errorf("writes stopped for %s", longest)
	}
	api.Create(watched, kube.Value("after", "all"))
	mirror.Await(map[string]string{"after": "all"})
	if !strings.Contains(logsOf(c), "dropping the history") {
		t.Error("no manager has compacted")
	}

	t.Log("The command compacts as far as the last write, which the store has by then")
	before, last := rig.Put(t, client, "/k", "old"), rig.Put(t, client, "/k", "new")
	c.Run("compact", "--wait")
	if _, err := client.Get(t.Context(), "/k", clientv3.WithRev(before)); err == nil {
		t.Error("the old value is still there")
	}
	wantUnbrokenLog(c, last)

	t.Log("Live data fills the quota")
	created := 0
	stuck := rig.Await(t, func(ctx context.Context) (model.Status, error) {
		for {
			body, err := json.Marshal(kube.Value(fmt.Sprint("live-", created), value))
			need.NoError(t, err)
			if _, err = api.Do(ctx, http.MethodPost, shop, string(body)); err != nil && !strings.Contains(err.Error(), "already exists") {
				return c.Status(ctx)
			}
			created++
		}
	}, rig.That("it names what fills it", func(s model.Status) bool {
		return s.Verdict == model.Degraded && strings.Contains(s.Current.Reason, "the database is full, since live data") && strings.Contains(s.Summary, "configmaps in namespace shop")
	}))
	if _, err := c.Try("configure-cluster", "--quota", "16MiB"); err == nil || !strings.Contains(err.Error(), "of live data") {
		t.Errorf("a quota below the live data: %v", err)
	}

	t.Log("The command that status prints brings writes back")
	printed, _ := rig.Command(t.Context(), rig.Env(), c.Binary, "status", "--state-dir", c.Nodes[0].StateDir)
	t.Log(printed)
	advice := regexp.MustCompile("`etcd-manager ([^`]*)`").FindStringSubmatch(printed)
	if advice == nil {
		t.Fatalf("status names no command: %+v", stuck)
	}
	out, err := rig.Command(t.Context(), rig.Env(), append([]string{c.Binary}, strings.Fields(advice[1])...)...)
	t.Log(rig.Succeeded(t, out, err))
	api.Create(watched, kube.Value("again", "yes"))
	mirror.Await(map[string]string{"after": "all", "again": "yes"})
	c.Await(runsWithQuota(2*smallQuota), rig.Healthy())
	if kept := len(rig.Read(t, client, "/registry/configmaps/shop/live-")); kept < created {
		t.Errorf("%d of %d objects are left", kept, created)
	}
	wantUnbrokenLog(c, rig.Put(t, client, "/k", "last"))

	t.Log("A restore onto blank disks has the cluster's quota, which the backup needs")
	api.Server.Kill()
	rig.Fill(t, client, "/more/", 6, 1<<20)
	wantUnbrokenLog(c, rig.Put(t, client, "/k", "restored"))
	for _, n := range c.Nodes {
		n.Kill()
		n.Wipe()
	}
	c.Run("restore-backup", "latest", "--yes")
	for _, n := range c.Nodes {
		n.Start()
	}
	c.Await(rig.Voters(3), runsWithQuota(2*smallQuota))
	rig.Put(t, client, "/after", "the restore")
	if got := rig.Read(t, client, "/k")["/k"]; got != "restored" {
		t.Errorf("/k is %q", got)
	}
}
