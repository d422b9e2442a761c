// Package hooks tests what the daemons tell people: notices, the heartbeat, events and the support bundle.
package hooks

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/controller/announce"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// planted is in every secret.
const planted = "PLANTED"

// proxy is the daemons' HTTP proxy, and answers for the hooks itself.
type proxy struct {
	// Calls hang until mended is closed.
	mended chan struct{}

	mu      sync.Mutex
	beats   int
	notices []string
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	select {
	case <-r.Context().Done():
		return
	case <-p.mended:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case r.Header.Get("Proxy-Authorization") == "":
		w.WriteHeader(http.StatusProxyAuthRequired)
	case r.Host == "beat.test":
		p.beats++
	default:
		p.notices = append(p.notices, string(body))
	}
}

func (p *proxy) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	need.Eventually(t, rig.Patience, what, func(context.Context) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !done() {
			return fmt.Errorf("%d heartbeats, and %q", p.beats, p.notices)
		}
		return nil
	})
}

func (p *proxy) count(part string) (n int) {
	for _, notice := range p.notices {
		n += min(strings.Count(notice, part), 1)
	}
	return n
}

func onNode(t *testing.T, c *rig.Cluster, n *rig.Node, args ...string) (string, error) {
	return rig.Command(t.Context(), rig.Env(), append([]string{c.Binary, "--state-dir=" + n.StateDir}, args...)...)
}

// awaitEvents waits until a command's events have a line with each of the texts.
func awaitEvents(t *testing.T, run func(...string) (string, error), wanted ...string) {
	t.Helper()
	need.Eventually(t, rig.Patience, "the events", func(context.Context) error {
		out, err := run("events", "--since=1h")
		if strings.Contains(out, planted) {
			t.Fatalf("a secret is in the events:\n%s", out)
		}
		for _, want := range wanted {
			if !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
				err = errors.Join(err, fmt.Errorf("no %q in\n%s", want, out))
			}
		}
		return err
	})
}

func unpack(t *testing.T, archive string) map[string]string {
	t.Helper()
	zipped, err := gzip.NewReader(strings.NewReader(archive))
	need.NoError(t, err)
	files := map[string]string{}
	for r := tar.NewReader(zipped); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		need.NoError(t, err)
		data, err := io.ReadAll(r)
		need.NoError(t, err)
		_, name, _ := strings.Cut(header.Name, "/")
		files[name] = string(data)
		if i := max(strings.Index(files[name], planted), strings.Index(files[name], "AGE-SECRET"), strings.Index(files[name], "PRIVATE KEY"), strings.Index(files[name], "secrets/default/a")); i >= 0 {
			t.Errorf("%s holds a secret: %.300s", name, data[max(0, i-200):])
		}
		if filepath.Ext(name) == ".json" && !json.Valid(data) {
			t.Errorf("%s is no JSON", name)
		}
	}
}

func expect(t *testing.T, files map[string]string, wanted map[string]string) {
	t.Helper()
	for name, want := range wanted {
		if !strings.Contains(files[name], want) {
			t.Errorf("%s lacks %q: %.2000s\nMISSING.txt: %s", name, want, files[name], files["MISSING.txt"])
		}
	}
}

func TestABadDayIsTold(t *testing.T) {
	t.Parallel()
	p := &proxy{mended: make(chan struct{})}
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	identity, err := age.GenerateX25519Identity()
	need.NoError(t, err)
	identityFile := filepath.Join(t.TempDir(), "key.txt")
	need.NoError(t, os.WriteFile(identityFile, []byte(identity.String()), 0o600))
	c := rig.NewCluster(t, 3, "--notify-url=http://chat.test/"+planted+"-notify", "--backup-identity-file="+identityFile, "--backup-recipient="+identity.Recipient().String())
	c.Env = []string{"SUDO_USER=alice@<!channel>"}
	for _, n := range c.Nodes {
		n.Env = []string{
			"HTTP_PROXY=" + strings.Replace(server.URL, "//", "//me:"+planted+"-proxy@", 1), "ETCD_MANAGER_HEARTBEAT_URL=http://beat.test/" + planted + "-beat",
			"S3_SECRET_ACCESS_KEY=" + planted + "-s3", "HCLOUD_TOKEN=" + planted + "-cloud", "ETCD_ROOT_PASSWORD=" + planted + "-etcd", "ODD=" + planted + "-odd",
			"ETCD_WARNING_APPLY_DURATION=1ns",
		}
	}

	t.Log("A cluster forms and takes requests while its hooks hang.")
	c.Form(3)
	c.Run("backup", "--wait")
	c.Run("pause")
	c.Await(rig.That("it is paused", func(s model.Status) bool { return s.Paused }), rig.Says("--heartbeat-url fails: its server did not answer"), rig.Healthy())
	if out, _ := onNode(t, c, c.Nodes[0], "doctor"); !strings.Contains(out, "Fix: check --heartbeat-url") {
		t.Errorf("doctor says:\n%s", out)
	}
	c.Run("resume")
	close(p.mended)
	for _, n := range c.Nodes {
		n.Await(rig.That("it is resumed", func(s model.Status) bool { return !s.Paused }))
	}
	p.await(t, "a heartbeat and the first verdict", func() bool { return p.beats > 0 && p.count(`"verdict":"healthy"`) > 0 })

	t.Log("etcd quotes the write of a Secret in its log, and the bundle does not.")
	leader := c.WithRole(model.RoleLeader)
	rig.Try(t, "a nested transaction", func(ctx context.Context) error {
		put := clientv3.OpPut("/registry/secrets/default/a", planted+"-value")
		_, err := c.Client().Txn(ctx).Then(clientv3.OpTxn(nil, []clientv3.Op{put}, nil)).Commit()
		return err
	})
	p.await(t, "etcd's line", func() bool { return strings.Contains(leader.Log(), "/registry/secrets/default/a") })
	file := filepath.Join(t.TempDir(), "bundle.tar.gz")
	out, err := onNode(t, c, leader, "support-bundle", file)
	rig.Succeeded(t, out, err)
	archive, err := os.ReadFile(file)
	need.NoError(t, err)
	expect(t, unpack(t, string(archive)), map[string]string{
		"etcd/status.json": `"verdict"`, "etcd/doctor.txt": "passed", "etcd/settings.json": leader.DataDir, "etcd/variables.txt": "ETCD_WARNING_APPLY_DURATION=1ns",
		"etcd/events.txt": "automatic steps are paused", "etcd/log.txt": "etcd: apply request took too long", "etcd/observation.json": `"peers"`,
	})
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the bundle is %v, %v", info, err)
	}
	if _, err := onNode(t, c, leader, "support-bundle", file); err == nil || !strings.Contains(err.Error(), "exists") {
		t.Errorf("a second bundle of that name: %v", err)
	}

	t.Log("The store goes, and the leader's disk is replaced.")
	need.NoError(t, errors.Join(os.Rename(c.Store, c.Store+".away"), os.WriteFile(c.Store, nil, 0o600)))
	leader.Kill()
	leader.Wipe()
	leader.Start()
	p.await(t, "the repair", func() bool { return p.count(`"kind":"repair"`) > 0 })
	c.Await(rig.Voters(3))
	fromNode := func(args ...string) (string, error) { return onNode(t, c, leader, args...) }
	awaitEvents(t, fromNode, "alice@<!channel> (as ", "backup succeeded", "removing "+string(leader.Name))

	t.Log("The quorum goes too.")
	c.Nodes[0].Kill()
	c.Nodes[1].Kill()
	last := c.Nodes[2]
	p.await(t, "the outage", func() bool { return p.count(`"verdict":"down"`) > 0 })
	out, err = onNode(t, c, last, "support-bundle", "-")
	expect(t, unpack(t, rig.Succeeded(t, out, err)), map[string]string{"MISSING.txt": "stored-status.json", "etcd/events.txt": "down: ", "etcd/status.txt": "DOWN"})

	t.Log("The store comes back, and then has it all with no node left.")
	need.NoError(t, errors.Join(os.Remove(c.Store), os.Rename(c.Store+".away", c.Store)))
	c.Nodes[0].Start()
	c.Nodes[1].Start()
	awaitEvents(t, c.Try, "removing "+string(leader.Name), "down: ")
	for _, n := range c.Nodes {
		n.Kill()
		for line := range strings.Lines(n.Log()) {
			if strings.Contains(line, planted) {
				t.Errorf("a secret is in the log: %s", line)
			}
		}
	}
	awaitEvents(t, func(args ...string) (string, error) { return onNode(t, c, last, args...) }, "down: ")
	var events []model.Event
	need.NoError(t, json.Unmarshal([]byte(c.Run("events", "--json", "--limit=0")), &events))
	events = slices.DeleteFunc(events, func(e model.Event) bool { return e.Kind != model.EventRequest })
	if len(events) != 3 || events[1].Message != "pause" || events[1].By.SudoUser == "" || events[1].By.Host == "" {
		t.Errorf("the requests are %+v", events)
	}
	out, err = onNode(t, c, last, "support-bundle", "-")
	expect(t, unpack(t, rig.Succeeded(t, out, err)), map[string]string{"MISSING.txt": "log.txt", "etcd/events.txt": "down: "})

	p.mu.Lock()
	defer p.mu.Unlock()
	told := map[announce.NoticeKind]announce.Notice{}
	for _, body := range p.notices {
		var n announce.Notice
		need.NoError(t, json.Unmarshal([]byte(body), &n))
		// Only a sender that was killed has its notice sent again, and then under the same ID.
		before, seen := told[n.Kind]
		if strings.Contains(body, planted) || !strings.HasPrefix(body, `{"text":"etcd cluster etcd is `) || seen && before.ID != n.ID && (n.Kind == announce.NoticeRepair || before.Verdict == n.Verdict) {
			t.Errorf("%s is wrong, or a repeat, in %q", body, p.notices)
		}
		told[n.Kind] = n
	}
	t.Logf("%d heartbeats, and:\n%s", p.beats, strings.Join(p.notices, "\n"))
}
