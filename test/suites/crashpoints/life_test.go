package crashpoints

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestEveryCrashPointOfAMembersLife(t *testing.T) {
	t.Parallel()
	w := newWalk(t)
	first, second, client := w.Nodes[0], w.Nodes[1], w.Client()

	w.add(first)
	created := w.await(first, rig.Voters(1), rig.Healthy())
	stopWriting := w.write(client, "/before/")
	w.command("backup")
	kept := stopWriting()
	name := strings.TrimPrefix(w.command("backup"), "took backup ")
	w.holds(client, "/before/", kept)
	w.hasGenerations(1, created.Generation)
	w.closeJournal(first, "create")

	w.put(client, "/undone", "x")
	old := w.read(client, "/")
	restored := maps.Clone(old)
	delete(restored, "/undone")
	stopWatching := w.seesOnly(client, old, restored)
	w.command("restore-backup", name)
	generation := w.await(first, rig.Voters(1), rig.Healthy()).Generation
	stopWatching()
	if got := w.read(client, "/"); !maps.Equal(got, restored) || generation == created.Generation {
		t.Fatalf("generation %s holds %v after the restore, want %v", generation, got, restored)
	}

	// A second restore would undo these.
	stopWriting = w.write(client, "/after/")
	w.add(second)
	w.Run("configure-cluster", "--member-count=2")
	w.await(second, rig.Voters(2), rig.Healthy())
	joined := rig.Member(w.await(second, rig.Voters(2)), second.Name).ID
	w.command("replace-member", string(second.Name))
	w.await(second, rig.Voters(2), rig.Healthy(), rig.That("it has joined anew", func(s model.Status) bool { return rig.Member(s, second.Name).ID != joined }))
	later := stopWriting()
	for _, n := range w.Nodes {
		w.holds(w.Client(n), "/before/", kept)
		w.holds(w.Client(n), "/after/", later)
	}
	w.hasGenerations(2, generation)
	w.hasSetAside(first, created.Generation)
	w.hasSetAside(second, generation)
	w.closeJournal(first, "restore")
	w.closeJournal(second, "join")
	w.Run("verify-backup", name, "--etcd-dir="+w.EtcdDir)
	w.diedAt("holder.json", "volume-etcd.json", "volume-identity.json", "member.json", "mnt/state", "peers.json", "/hosts", ".crt", ".key",
		"etcd-cluster-spec", "etcd-cluster-created", "generations/*", "status.json", "commands/*", "results/*", "etcd.backup.gz", "_etcd_backup.meta",
		"staged/*", "/install", "mnt/data/*", "data-trashcan/*")
}

func TestTheDaemonDiesAtTheChosenCrashPoint(t *testing.T) {
	t.Parallel()
	w := newWalk(t)
	n := w.Nodes[0]
	w.add(n)
	n.Wait()
	const chosen = "after mnt/etcd-manager/member.json"
	w.start(n, chosen)
	code, points := n.Wait(), w.points(n)
	if code != -1 || len(points) < 4 || !slices.ContainsFunc(points, func(p string) bool { return strings.HasPrefix(p, chosen) }) {
		t.Fatalf("exit code %d after %q", code, points)
	}
}

// diedAt checks that the walk met both sides of a write to each of the files.
func (w *walk) diedAt(files ...string) {
	for _, file := range files {
		for _, when := range []string{"before ", "after "} {
			if !slices.ContainsFunc(w.tried, func(p string) bool { return strings.HasPrefix(p, when) && strings.Contains(p, file+" in ") }) {
				w.t.Errorf("no crash point was met %s%s", when, file)
			}
		}
	}
	if w.t.Failed() {
		w.t.Log(strings.Join(w.tried, "\n"))
	}
}

// command queues a request, waits for it to succeed, and returns its message.
func (w *walk) command(args ...string) string {
	w.t.Helper()
	type outcome struct {
		out string
		err error
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ended := make(chan outcome, 1)
	run := func() {
		out, err := rig.Command(ctx, rig.Env(), slices.Concat([]string{w.Binary, "--backup-store=" + w.Store}, args, []string{"--wait"})...)
		ended <- outcome{out, err}
	}
	go run()
	var o outcome
	w.until(args[0]+" to end", func(context.Context) error {
		if len(ended) == 0 {
			return errors.Join(errors.New("it has not"), o.err)
		}
		// Each death costs two voters their quorum, and the next may keep its return out of the store.
		// A request that such a report refuses is not queued.
		if o = <-ended; o.err != nil && strings.Contains(o.err.Error(), " in the last report ") {
			go run()
			return o.err
		}
		return nil
	})
	need.NoError(w.t, o.err)
	s, err := stores.Open(w.Store, nil)
	need.NoError(w.t, err)
	w.until("the queue to empty", func(ctx context.Context) error {
		view, err := controlfile.New(s).Read(ctx)
		if err == nil && len(view.Commands) > 0 {
			return fmt.Errorf("it holds %+v", view.Commands)
		}
		return err
	})
	return strings.TrimSpace(o.out[max(0, strings.Index(o.out, "took backup ")):])
}

func (w *walk) put(client *clientv3.Client, key, value string) {
	w.until("a write", func(ctx context.Context) error {
		_, err := client.Put(ctx, key, value)
		return err
	})
}

func get(ctx context.Context, client *clientv3.Client, prefix string) (map[string]string, error) {
	r, err := client.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, kv := range r.Kvs {
		values[string(kv.Key)] = string(kv.Value)
	}
	return values, nil
}

func (w *walk) read(client *clientv3.Client, prefix string) (values map[string]string) {
	w.until("a read", func(ctx context.Context) (err error) {
		values, err = get(ctx, client, prefix)
		return err
	})
	return values
}

// write writes new keys until told to stop, and then lists the acknowledged ones.
func (w *walk) write(client *clientv3.Client, prefix string) (stop func() []string) {
	acked := []string{prefix + "first"}
	w.put(client, acked[0], acked[0])
	count := 0
	end := w.repeat(func(ctx context.Context) {
		count++
		key := fmt.Sprint(prefix, count)
		if _, err := client.Put(ctx, key, key); err == nil {
			acked = append(acked, key)
		}
	})
	return func() []string {
		end()
		// A write of unknown outcome has taken effect before this one, or never will.
		w.put(client, prefix+"last", prefix+"last")
		return append(acked, prefix+"last")
	}
}

// seesOnly fails the test if a read shows anything but the old content and then the new.
func (w *walk) seesOnly(client *clientv3.Client, old, restored map[string]string) (stop func()) {
	return w.repeat(func(ctx context.Context) {
		switch got, err := get(ctx, client, "/"); {
		case err != nil:
		case maps.Equal(got, restored):
			old = restored
		case !maps.Equal(got, old):
			w.t.Errorf("a client saw %d keys, and not the %d expected", len(got), len(old))
		}
	})
}

func (w *walk) holds(client *clientv3.Client, prefix string, acked []string) {
	w.t.Helper()
	values := w.read(client, prefix)
	for _, key := range acked {
		if values[key] != key {
			w.t.Fatalf("the acknowledged write %s is lost, of %d", key, len(acked))
		}
	}
}

func (w *walk) hasGenerations(count int, current model.Token) {
	w.t.Helper()
	records, _ := filepath.Glob(filepath.Join(w.Store, "control", "etcd-manager", "generations", "*.json"))
	if s := w.await(w.Nodes[0], rig.Healthy()); len(records) != count || s.Generation != current {
		w.t.Fatalf("the generation is %s and the records are %v; want %s and %d", s.Generation, records, current, count)
	}
}

func (w *walk) hasSetAside(n *rig.Node, token model.Token) {
	w.t.Helper()
	trash := filepath.Join(n.DataDir, "data-trashcan")
	if found, _ := filepath.Glob(filepath.Join(trash, string(token)+"@*", "member", "snap", "db")); len(found) == 0 {
		entries, _ := os.ReadDir(trash)
		w.t.Errorf("%s did not keep its data of generation %s: it has %v", n.Name, token, entries)
	}
}
