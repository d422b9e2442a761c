package limits

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const (
	// huge is the size of a sparse file that no memory holds, and no disk here.
	huge = 8 << 40
	// timeCap leaves room for a busy machine.
	timeCap = time.Minute
	// small is the most that a refusal may have resident, with the program's own code.
	small = 100 << 20
	// fullListing is the same for one that holds as many objects as a listing may.
	fullListing = 600 << 20
	// unused is what the cap on memory allows for pages that are mapped and never touched.
	unused = 300 << 20
)

// trial is a command that must be refused.
type trial struct {
	env, args []string
	words     []string
	memory    int64
}

// world is a stopped cluster of one, whose store has a snapshot and then a segment.
type world struct {
	*rig.Cluster
	backup, segment string
	snapshot        []byte
}

func newWorld(t *testing.T) world {
	w := world{Cluster: rig.StartCluster(t, 1, "--change-log-interval=100ms")}
	first := func(pattern string) (path string) {
		need.Eventually(t, rig.Patience, pattern, func(context.Context) error {
			found, err := filepath.Glob(filepath.Join(w.Store, pattern))
			if len(found) == 0 {
				return errors.Join(err, fs.ErrNotExist)
			}
			path = found[0]
			return nil
		})
		return path
	}
	w.backup = filepath.Dir(first("*/_etcd_backup.meta"))
	rig.Put(t, w.Client(), "key", "value")
	w.segment = first("changelog/*/*.log.gz")
	w.Nodes[0].Stop()
	w.snapshot = []byte(w.Run("export-backup", filepath.Base(w.backup), "-"))
	return w
}

// state changes with any file of the store, the node or the command's TMPDIR.
func (w world) state(t *testing.T, tmp string) (all string) {
	for _, dir := range []string{w.Dir, tmp} {
		need.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.IsDir() {
				all += fmt.Sprintln(path)
			} else if err == nil {
				all += fmt.Sprintln(path, info.Size(), info.ModTime())
			}
			return err
		}))
	}
	return all
}

// refuses runs a command in an empty directory, which is also its TMPDIR.
func (w world) refuses(t *testing.T, c trial) {
	t.Helper()
	tmp := t.TempDir()
	before := w.state(t, tmp)
	ctx, cancel := context.WithTimeout(t.Context(), timeCap)
	defer cancel()
	// The cap on a file's size keeps a failure from filling the disk.
	caps := []string{fmt.Sprint("--data=", c.memory+unused), fmt.Sprint("--fsize=", small), w.Binary}
	cmd := exec.CommandContext(ctx, need.Program(t, "prlimit"), append(caps, c.args...)...)
	cmd.Dir, cmd.Env = tmp, rig.Env(append(c.env, "TMPDIR="+tmp, "GOMAXPROCS=2")...)
	start := time.Now()
	out, err := cmd.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || !exit.Exited() {
		t.Fatalf("it ended with %v: %.2000s", err, out)
	}
	// This counts its children too, and is never less than this process's own peak.
	peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
	t.Logf("%s and %d MiB: %.400s", time.Since(start).Round(time.Millisecond), peak>>20, out)
	need.Error(t, errors.New(string(out)), c.words...)
	if peak > c.memory {
		t.Errorf("it had %d MiB resident, want at most %d", peak>>20, c.memory>>20)
	}
	if after := w.state(t, tmp); after != before {
		t.Errorf("the files were\n%s\nand are\n%s", before, after)
	}
}

// plant writes a file, and extends it with a hole to a size. It puts back what was there when the test ends.
func plant(t *testing.T, path string, content []byte, size int64) string {
	t.Helper()
	if old, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		need.NoError(t, err)
		t.Cleanup(func() { need.NoError(t, os.WriteFile(path, old, 0o600)) })
	}
	need.NoError(t, errors.Join(os.WriteFile(path, content, 0o600), os.Truncate(path, max(size, int64(len(content))))))
	return path
}

func gzipped(t *testing.T, plain []byte) []byte {
	var out bytes.Buffer
	z := gzip.NewWriter(&out)
	_, err := z.Write(plain)
	need.NoError(t, errors.Join(err, z.Close()))
	return out.Bytes()
}

// segmentBomb is well formed: one transaction with 2,048 puts of 1 MiB.
func segmentBomb(t *testing.T) []byte {
	const puts, size = 2048, 1 << 20
	head := binary.AppendVarint([]byte("ETCDMLOG\x02\x02t\x02\x02\x00"+"\x00\x00"), puts)
	put := append(binary.AppendVarint([]byte("\x00\x02k"), size), make([]byte, size+3)...)
	return append(gzipped(t, head), bytes.Repeat(gzipped(t, put), puts)...)
}

// endlessBucket is a Cloud Storage whose listings never end.
func endlessBucket(t *testing.T) (env []string) {
	var pages atomic.Int64
	items := strings.Repeat(`,{"name":"changelog/a"}`, 1000)[1:]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch prefix := r.URL.Query().Get("prefix"); {
		case r.Method != http.MethodGet:
			t.Errorf("the store got %s %s", r.Method, r.URL)
		case !strings.HasSuffix(r.URL.Path, "/o"):
			http.NotFound(w, r)
		case prefix == "changelog/":
			fmt.Fprintf(w, `{"kind":"storage#objects","nextPageToken":"%d","items":[%s]}`, pages.Add(1), items)
		default:
			fmt.Fprint(w, `{"kind":"storage#objects"}`)
		}
	}))
	t.Cleanup(server.Close)
	return []string{"STORAGE_EMULATOR_HOST=" + server.URL}
}

func TestInputsPastTheirLimitsAreRefused(t *testing.T) {
	w := newWorld(t)
	daemon := w.Nodes[0].Argv()[1:]
	file := func(t *testing.T, content []byte, size int64) string {
		return plant(t, filepath.Join(t.TempDir(), "input"), content, size)
	}
	onStore := func(t *testing.T, args []string, words ...string) {
		t.Helper()
		w.refuses(t, trial{args: append(args, "--backup-store="+w.Store), words: words, memory: small})
	}
	export := []string{"export-backup", "latest", "out.db"}

	for flag, name := range map[string]string{"--config": "config", "--env-file": "environment file"} {
		t.Run(name, func(t *testing.T) {
			path := file(t, nil, huge)
			w.refuses(t, trial{args: append(slices.Clone(daemon), flag+"="+path), words: []string{flag, path + " is larger than the limit of 1048576 bytes"}, memory: small})
		})
	}
	t.Run("spec", func(t *testing.T) {
		plant(t, filepath.Join(w.Store, "control/etcd-cluster-spec"), nil, huge)
		onStore(t, []string{"get"}, "etcd-cluster-spec is larger than the limit of 64 KiB")
	})
	t.Run("metadata", func(t *testing.T) {
		plant(t, filepath.Join(w.backup, "_etcd_backup.meta"), nil, huge)
		onStore(t, export, "_etcd_backup.meta is larger than the limit of 1048576 bytes")
	})
	t.Run("listing", func(t *testing.T) {
		w.refuses(t, trial{
			env: endlessBucket(t), args: []string{"list-backups", "--backup-store=gs://bucket"}, memory: fullListing,
			words: []string{"gs://bucket/changelog/", "more than the limit of 2000000 objects", "--change-log-retention"},
		})
	})
	t.Run("segment that unpacks to too much", func(t *testing.T) {
		plant(t, w.segment, segmentBomb(t), 0)
		onStore(t, export, filepath.Base(w.segment), "larger than the limit of 1073741824 bytes", "--to-revision")
	})
	t.Run("segment that is huge", func(t *testing.T) {
		plant(t, w.segment, nil, huge)
		onStore(t, export, filepath.Base(w.segment), "not gzip data", "verify-backup --all")
	})
	t.Run("import that is huge", func(t *testing.T) {
		onStore(t, []string{"import-backup", file(t, w.snapshot, huge)}, "too little disk space", "this needs 8388609 MiB")
	})
	t.Run("import that unpacks to too much", func(t *testing.T) {
		const pageSizeAt, pagesAt = 24, 56
		start := slices.Clone(w.snapshot)
		binary.LittleEndian.PutUint64(start[pagesAt:], huge/uint64(binary.LittleEndian.Uint32(start[pageSizeAt:])))
		bomb := append(gzipped(t, start), bytes.Repeat(gzipped(t, make([]byte, 1<<20)), 2048)...)
		onStore(t, []string{"import-backup", file(t, bomb, 0)}, "too little disk space", "this needs 8388609 MiB")
	})
	t.Run("import of too many layers", func(t *testing.T) {
		layered := gzipped(t, gzipped(t, gzipped(t, gzipped(t, w.snapshot))))
		onStore(t, []string{"import-backup", file(t, layered, 0)}, "the limit of 3 layers", "unpack it")
	})
	t.Run("included files", func(t *testing.T) {
		const recipient = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"
		path := file(t, nil, huge)
		w.refuses(t, trial{
			args:  slices.Concat([]string{"doctor", "--backup-include=" + path, "--backup-recipient=" + recipient}, daemon),
			words: []string{path + ": it goes past the limit of 8 MiB or 2000 files", "name only what a rebuild needs"}, memory: small,
		})
	})
}
