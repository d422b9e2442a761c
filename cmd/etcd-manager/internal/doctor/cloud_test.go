package doctor

import (
	"os"
	"testing"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/test/fakecloud/awssim"
	"etcd-manager/volumes"
	"etcd-manager/volumes/aws"
)

func TestAMistypedNameTag(t *testing.T) {
	n := newNode(t)
	const unserved = "http://127.0.0.1:1"
	sim := awssim.New(1)
	defer sim.Close()
	p, err := aws.New(volumes.Settings{Env: sim.Env(unserved), MetadataURL: unserved, APIURL: unserved})
	n.must(err)
	n.must(os.WriteFile(n.path("volume-identity.json"), []byte(`{"format":1,"cluster":"etcd","member":"etcd-a","volume":"vol-1"}`), 0o600))
	examineWith := func(nameTag string, v volumes.Volume) []Finding {
		v.ID, v.Tags = "vol-1", []string{"member=a", "member"}
		e := exam{cluster: config.Cluster{Name: "etcd", NameTag: nameTag}, volume: &v, dataDir: n.dir}
		e.checkNames(p, []volumes.Volume{v})
		return e.findings
	}
	if findings := examineWith("member", volumes.Volume{Member: "etcd-a"}); len(findings) > 0 {
		t.Errorf("with the right tag:\n%s", Render(findings))
	}
	findings := examineWith("membre", volumes.Volume{Member: "vol-1"})
	n.want(findings, Warn, "volumes", `no value for the tag "membre"`)
	n.want(findings, Fail, "volumes", "it holds member etcd-a")
}
