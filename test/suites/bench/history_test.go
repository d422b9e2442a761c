package bench

// This file gives a directory store a long past in a few seconds. It follows
// docs/reference/formats.md, and the real binary checks the result.

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"etcd-manager/backup"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// The log is that of a quiet Kubernetes: two small updates a second.
const (
	logInterval    = 5 * time.Second
	putsPerSegment = 10
	loggedKeys     = 1000
	loggedSize     = 512
)

// oneBackup is a stopped cluster of one member, whose store has its first backup.
func oneBackup(b *testing.B, args ...string) (*rig.Cluster, backup.Info) {
	c := rig.StartCluster(b, 1, args...)
	c.Await(rig.BackedUp())
	c.Nodes[0].Stop()
	return c, listBackups(b, c)[0]
}

// copyBackup stores a backup again, as if it had been taken at another time.
func copyBackup(b *testing.B, store string, of backup.Info, at time.Time) {
	from, to := filepath.Join(store, of.Name), filepath.Join(store, at.UTC().Format("2006-01-02T15:04:05Z")+"-000001")
	times := strings.NewReplacer(
		fmt.Sprint(of.Time.UnixNano()), fmt.Sprint(at.UnixNano()), fmt.Sprint(of.Time.Unix()), fmt.Sprint(at.Unix()),
		of.Time.UTC().Format(time.RFC3339Nano), at.UTC().Format(time.RFC3339Nano))
	files, err := os.ReadDir(from)
	need.NoError(b, err)
	need.NoError(b, os.Mkdir(to, 0o700))
	for _, file := range files {
		data, err := os.ReadFile(filepath.Join(from, file.Name()))
		need.NoError(b, err)
		if !strings.HasSuffix(file.Name(), ".gz") {
			data = []byte(times.Replace(string(data)))
		}
		need.NoError(b, os.WriteFile(filepath.Join(to, times.Replace(file.Name())), data, 0o600))
	}
}

// writeLog continues a backup's change log from a time, and returns the last revision.
func writeLog(b *testing.B, store string, base backup.Info, began time.Time, segments int) (revision int64) {
	dir := filepath.Join(store, "changelog", string(base.Generation))
	need.NoError(b, os.MkdirAll(dir, 0o700))
	timeOf := func(put int64) int64 {
		return began.Add(time.Duration(put+1) * logInterval / putsPerSegment).UnixNano()
	}
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, loggedSize/2)
	var packed bytes.Buffer
	z, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	start := base.Revision + 1
	for i := range int64(segments) {
		first, last := i*putsPerSegment, (i+1)*putsPerSegment-1
		s := segment("ETCDMLOG").ints(1).text(string(base.Generation)).ints(start+first, start+last, 0)
		for put := first; put <= last; put++ {
			_, _ = random.Read(value)
			key := put % loggedKeys
			s = s.ints(timeOf(put), 0, 1, 0).text(fmt.Sprint("/registry/leases/", key)).text(hex.EncodeToString(value)).ints(start+key, 1+put/loggedKeys, 0)
		}
		packed.Reset()
		z.Reset(&packed)
		_, _ = z.Write(s)
		need.NoError(b, z.Close())
		revision = start + last
		name := fmt.Sprintf("%019d-%019d-%d-%d.log.gz", start+first, revision, timeOf(first), timeOf(last))
		need.NoError(b, os.WriteFile(filepath.Join(dir, name), packed.Bytes(), 0o600))
	}
	return revision
}

type segment []byte

func (s segment) ints(values ...int64) segment {
	for _, v := range values {
		s = binary.AppendVarint(s, v)
	}
	return s
}

func (s segment) text(t string) segment { return append(s.ints(int64(len(t))), t...) }
