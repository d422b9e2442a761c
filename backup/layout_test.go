package backup_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"etcd-manager/backup/keeper"
	"etcd-manager/internal/etcd"
	. "etcd-manager/test/backuptest"
)

func TestMain(m *testing.M) { Main(m) }

func TestSnapshotsKeepTheLayoutOfKops(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	name := Must(keeper.New(s.Repo(), Options(t)).Snapshot(t.Context(), live.Duty()))
	var got map[string]any
	Check(json.Unmarshal(Must(os.ReadFile(s.Path(name+"/_etcd_backup.meta"))), &got))
	info, version := Must(s.Repo().List(t.Context()))[0], live.Binary.Actual
	if want := fmt.Sprintf("map[clusterSpec:map[etcdVersion:%s memberCount:3] etcdVersion:%[1]s timestamp:%d]", version, info.Time.Unix()); fmt.Sprint(got) != want {
		t.Errorf("the metadata is %v, want %s", got, want)
	}
	if _, quoted := got["timestamp"].(string); !quoted || len(s.Keys("")) != 3 || !s.Has(name+"/etcd.backup.gz") {
		t.Errorf("the store holds %v, with the timestamp %#v", s.Keys(""), got["timestamp"])
	}
	if info.Name != name || info.Revision != 1 || info.Generation != "first" || info.EtcdVersion != version || info.Encrypted {
		t.Errorf("listed %+v", info)
	}
}
