package release

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// The files of a sample beside its store, volumes and state directories.
const (
	factsFile = "facts.json"
	keyFile   = "backup.key"
)

// sample is a cluster that the release has run and left in testdata.
type sample struct {
	name      string
	voters    int
	encrypted bool
	// etcd is the spec's version, and empty for the built-in one.
	etcd string
	// subnet is in the members' peer URLs.
	subnet [3]byte
}

func samples() []sample {
	return []sample{
		{name: "plain", voters: 3, etcd: etcdbin.V36, subnet: [3]byte{127, 32, 1}},
		{name: "encrypted", voters: 1, encrypted: true, subnet: [3]byte{127, 32, 2}},
	}
}

// facts is what the release's cluster told its clients.
type facts struct {
	Recipient  string
	Generation model.Token
	IDs        map[model.Name]model.MemberID
	// Points are states that the store can restore. The last is also the volumes'.
	Points []point
	// TTLs are those granted, by lease.
	TTLs map[clientv3.LeaseID]int64
	// Ended are the requests that have results, and Queued a restore of the last point.
	Ended  []model.CommandID
	Queued model.CommandID
}

type point struct {
	Backup   string
	Revision int64
	Keys     []entry
}

func (f facts) last() []entry { return f.Points[len(f.Points)-1].Keys }

func (s sample) archive() string { return filepath.Join("testdata", s.name+".tar.gz") }

// cluster has blank volumes and an empty store. What is kept for a time is kept for
// a century, and no drill falls due, so that the sample's age decides nothing.
func (s sample) cluster(t *testing.T) *rig.Cluster {
	c := rig.NewCluster(t, s.voters, quickLog, "--backup-verify-interval=0",
		"--hourly-backups-retention=100y", "--daily-backups-retention=100y", "--change-log-retention=100y", "--set-aside-retention=100y")
	c.UseVolumes()
	if s.etcd != "" {
		c.EtcdDir, c.Args = etcdbin.Dir(t, s.etcd), append(c.Args, "--etcd-version="+s.etcd)
	}
	c.Args = append(c.Args, fmt.Sprint("--member-count=", s.voters))
	return c
}

// keyFlags let a command read the sample's backups.
func (s sample) keyFlags(c *rig.Cluster) []string {
	if !s.encrypted {
		return nil
	}
	return []string{"--backup-identity-file=" + filepath.Join(c.Dir, keyFile)}
}

func (s sample) giveKeys(c *rig.Cluster, f facts) {
	if s.encrypted {
		c.Args = append(append(c.Args, "--backup-recipient="+f.Recipient), s.keyFlags(c)...)
	}
}

func start(c *rig.Cluster) {
	for _, n := range c.Nodes {
		n.Start()
	}
}

// write runs the release through two generations, kills it, and archives what it left.
func (s sample) write(t *testing.T) {
	c, f := s.cluster(t), facts{TTLs: map[clientv3.LeaseID]int64{}}
	c.Binary = rig.Release(t)
	c.MoveTo(s.subnet)
	if s.encrypted {
		key, err := age.GenerateX25519Identity()
		need.NoError(t, err)
		need.NoError(t, os.WriteFile(filepath.Join(c.Dir, keyFile), []byte(key.String()+"\n"), 0o600))
		f.Recipient = key.Recipient().String()
	}
	s.giveKeys(c, f)
	start(c)
	client := c.Client()
	for generation := range 2 {
		if generation > 0 {
			c.Run("restore-backup", model.LatestBackup, "--wait")
		}
		c.Await(rig.Voters(s.voters), rig.Healthy())
		f.change(t, client, fmt.Sprintf("/%d/snapshot/", generation))
		_, name, _ := strings.Cut(c.Run("backup", "--wait"), "took backup ")
		for segment := range 3 {
			if segment > 0 {
				f.change(t, client, fmt.Sprintf("/%d/log-%d/", generation, segment))
			}
			now := rig.ReadAll(t, client)
			awaitStored(c, now.Revision)
			f.Points = append(f.Points, point{strings.TrimSpace(name), now.Revision, entries(now)})
		}
	}
	status := c.Await(rig.Voters(s.voters), rig.Healthy())
	f.Generation, f.IDs = status.Generation, rig.IDs(status)
	for _, n := range c.Nodes {
		n.Kill()
	}
	c.Run("restore-backup", model.LatestBackup)
	for _, request := range listing[model.Command](c, "list-commands") {
		if request.Result.Done() {
			f.Ended = append(f.Ended, request.ID)
		} else {
			f.Queued = request.ID
		}
	}
	data, err := json.Marshal(f)
	need.NoError(t, errors.Join(err, os.WriteFile(filepath.Join(c.Dir, factsFile), data, 0o644)))
	pack(t, c.Dir, s.archive())
}

// change makes every kind of change that the log records.
func (f facts) change(t *testing.T, client *clientv3.Client, prefix string) {
	rig.Fill(t, client, prefix+"batch/", 12, 64)
	rig.Put(t, client, "/overwritten", prefix)
	rig.Put(t, client, prefix+"empty", "")
	rig.Put(t, client, prefix+"\x00\xff\n", "\x00\xfe binary")
	rig.Try(t, "a delete", func(ctx context.Context) error {
		_, err := client.Delete(ctx, prefix+"batch/0000001", clientv3.WithPrefix())
		return err
	})
	rig.Try(t, "a lease", func(ctx context.Context) error {
		lease, err := client.Grant(ctx, int64(1_000_000_000+len(f.TTLs)))
		if err == nil {
			f.TTLs[lease.ID] = lease.TTL
			rig.Put(t, client, prefix+"leased", "value", clientv3.WithLease(lease.ID))
		}
		return err
	})
}
