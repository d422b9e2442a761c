package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
	"etcd-manager/internal/pki"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
	"etcd-manager/volumes/local"
)

// node is a sound set-up in a folder, which each test then breaks.
type node struct {
	*testing.T
	dir string
}

func newNode(t *testing.T) node {
	t.Parallel()
	n := node{t, t.TempDir()}
	n.must(pki.Init(n.path("pki")))
	return n
}

func (n node) path(name string) string { return filepath.Join(n.dir, name) }

func (n node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

// listen holds a port on loopback until the test ends.
func (n node) listen() (net.Listener, int) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	n.must(err)
	n.Cleanup(func() { l.Close() })
	return l, l.Addr().(*net.TCPAddr).Port
}

func (n node) settings(flags ...string) config.Daemon {
	n.Helper()
	set := pflag.NewFlagSet("test", pflag.ContinueOnError)
	bound := config.Bind(set)
	n.must(set.Parse(append([]string{"--cluster-name=main", "--backup-store=" + n.path("store"), "--data-dir=" + n.path("data"),
		"--state-dir=" + n.path("state"), "--pki-dir=" + n.path("pki"), "--etcd-dir=" + n.path("opt"), "--member-count=3"}, flags...)))
	d, err := bound.Load()
	n.must(err)
	return d
}

func (n node) examine(flags ...string) []Finding {
	n.Helper()
	findings := Examine(n.Context(), n.settings(append(n.ports(), flags...)...))
	for _, f := range findings {
		if (f.Result == Warn || f.Result == Fail) != (f.Fix != "") {
			n.Errorf("a fix belongs to every problem, and to nothing else: %+v", f)
		}
	}
	return findings
}

// ports are free on an address that no other test uses.
func (n node) ports() []string {
	sum := 0
	for _, b := range []byte(n.Name()) {
		sum = (sum*31 + int(b)) % 65000
	}
	address := fmt.Sprintf("127.77.%d.%d", sum/254, sum%254+1)
	if canListen(address+":0") != nil { // macOS has one loopback address.
		need.Missing(n, "a second loopback address")
	}
	return []string{"--address=" + address, "--etcd-address=" + address, "--grpc-port=1931", "--client-urls=https://__address__:1932", "--peer-urls=https://__address__:1933"}
}

func (n node) want(findings []Finding, result Result, check, words string) {
	n.Helper()
	for _, f := range findings {
		if f.Result == result && f.Check == check && strings.Contains(f.Detail+" "+f.Fix, words) {
			return
		}
	}
	n.Errorf("no %s of %s with %q in:\n%s", result, check, words, Render(findings))
}

// peer answers on the managers' port, with a clock that is ahead by skew.
func (n node) peer(pkiDir string, skew time.Duration, etcdPort int) string {
	authority, err := pki.Load(pki.Options{Dir: pkiDir, Managers: true})
	n.must(err)
	server, client := authority.ManagerTLS("main", "b")
	transport, err := peerapi.Listen(netip.MustParseAddrPort("127.0.0.1:0"), "main", server, client)
	n.must(err)
	peerapi.Handle(transport, "report", func(context.Context, struct{}) (model.Report, error) {
		return model.Report{Name: "b", Time: time.Now().Add(skew), Etcd: &model.EtcdStatus{}, PeerURLs: []string{fmt.Sprint("https://b.invalid:", etcdPort)}}, nil
	})
	done := make(chan error)
	go func() { done <- transport.Serve(n.Context()) }()
	n.Cleanup(func() { n.must(<-done); transport.Close() })
	return "--join=" + transport.Addr().String()
}

func (n node) tree() (listing string) {
	n.must(filepath.Walk(n.dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			listing += fmt.Sprintln(info.Size(), info.ModTime())
		}
		listing += path + "\n"
		return err
	}))
	return listing
}

func TestASoundNodePassesAndIsLeftAlone(t *testing.T) {
	n := newNode(t)
	_, etcdPort := n.listen()
	before := n.tree()
	findings := n.examine(n.peer(n.path("pki"), 0, etcdPort))
	if Count(findings, Fail) > 0 {
		t.Error(Render(findings))
	}
	for _, check := range []string{"permissions", "certificates", "address", "ports", "peers", "clock", "store", "spec", "etcd"} {
		n.want(findings, OK, check, "")
	}
	if !strings.Contains(Render(findings), "99th percentile") {
		t.Error("the disk was not timed")
	}
	if after := n.tree(); after != before {
		t.Errorf("the folder changed from\n%s\nto\n%s", before, after)
	}
}

func TestPeersAndClocks(t *testing.T) {
	n := newNode(t)
	n.must(pki.Init(n.path("other")))
	// A connection's own end keeps a port reserved, with nothing listening on it.
	listener, _ := n.listen()
	conn, err := net.Dial("tcp", listener.Addr().String())
	n.must(err)
	defer conn.Close()
	closed := conn.LocalAddr().(*net.TCPAddr).Port
	findings := n.examine(n.peer(n.path("pki"), time.Minute, closed), n.peer(n.path("other"), 0, closed), fmt.Sprint("--join=127.0.0.1:", closed))
	n.want(findings, Fail, "clock", "NTP")
	n.want(findings, Fail, "peers", "not on etcd's peer port")
	n.want(findings, Fail, "peers", "same etcd-manager-ca")
	n.want(findings, Fail, "peers", "nothing listens")
}

func TestMistakesOnTheNode(t *testing.T) {
	n := newNode(t)
	_, taken := n.listen()
	n.must(os.WriteFile(n.path("file"), nil, 0o600))
	findings := n.examine("--pki-dir="+n.path("none"), "--state-dir="+n.path("file/state"), "--etcd-version=3.5.30",
		"--address=127.0.0.1", fmt.Sprint("--grpc-port=", taken))
	n.want(findings, Fail, "certificates", "init-pki")
	n.want(findings, Fail, "permissions", "--state-dir")
	n.want(findings, Fail, "etcd", "etcd-v3.5.30/etcd")
	n.want(findings, Fail, "ports", "--grpc-port")
	n.want(n.examine("--address=192.0.2.77"), Fail, "address", "no interface")
}

func TestStoreAndSpec(t *testing.T) {
	n := newNode(t)
	n.want(n.examine("--member-count="), Fail, "spec", "configure-cluster")
	n.want(n.examine("--backup-store=gs://bucket"), Fail, "store", "gs")
	n.want(n.examine("--backup-recipient=nonsense"), Fail, "store", "--backup-recipient")
	n.must(os.MkdirAll(n.path("store/control"), 0o700))
	n.must(os.WriteFile(n.path("store/control/etcd-cluster-spec"), []byte("{"), 0o600))
	n.want(n.examine(), Fail, "spec", "etcd-cluster-spec")
}

func TestVolumesAndNearMisses(t *testing.T) {
	n := newNode(t)
	n.must(local.Create(n.path("volumes"), "ten", []string{"etcd=main", "group=cp-10\x1b"}))
	flags := []string{"--volume-provider=local", "--volume-root=" + n.path("volumes"), "--volume-tag=etcd=main", "--volume-name-tag=group=cp-1"}
	findings := n.examine(flags...)
	n.want(findings, Fail, "volumes", "--volume-name-tag")
	n.want(findings, Warn, "volumes", "cp-10")

	n.must(local.Create(n.path("volumes"), "one", []string{"etcd=main", "group=cp-1"}))
	before := n.tree()
	n.want(n.examine(flags...), OK, "volumes", "can take one")
	if n.tree() != before {
		t.Error("a volume was touched")
	}
}

// oneName is a provider whose volumes all give the same member's name.
type oneName struct{ volumes.Provider }

func (p oneName) List(ctx context.Context, tags []string) ([]volumes.Volume, error) {
	all, err := p.Provider.List(ctx, tags)
	for i := range all {
		all[i].Member = "a"
	}
	return all, err
}

func TestTwoVolumesWithOneName(t *testing.T) {
	n := newNode(t)
	p, err := local.New(volumes.Settings{Root: n.path("volumes")})
	n.must(err)
	self, err := p.Self(t.Context())
	n.must(err)
	examineWith := func(id string) []Finding {
		tags := []string{"etcd=main"}
		n.must(local.Create(n.path("volumes"), id, tags))
		e := exam{cluster: config.Cluster{Name: "main", VolumeTags: tags}}
		e.lookUpAddresses(t.Context(), oneName{p}, self, volumes.Select(p, tags, ""))
		return e.findings
	}
	if findings := examineWith("id-1"); len(findings) > 0 {
		t.Errorf("with one volume:\n%s", Render(findings))
	}
	findings := examineWith("id-2")
	n.want(findings, Fail, "volumes", `"id-1" and "id-2" are each "a"`)
	n.want(findings, Fail, "volumes", "leave one volume for each member")
}

func TestLittleSpace(t *testing.T) {
	for free, want := range map[int64]Result{100 << 20: Fail, 1 << 30: Warn, 50 << 30: OK} {
		var e exam
		if e.judgeSpace("/data", free, 100<<30); e.findings[0].Result != want {
			t.Errorf("%d bytes: %+v", free, e.findings)
		}
	}
}

func TestRefusedCredentials(t *testing.T) {
	const secret = "11111111-2222-4333-8444-555555555555"
	cloud := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path == "/conf" {
			fmt.Fprintf(w, `{"id":%[1]q,"name":"cp-1","zone":"fr-par-1","project":%[1]q}`, "aaaaaaaa-2222-4333-8444-555555555555")
			return
		}
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, `{"type":"denied_authentication","method":"api_key","reason":"not_found"}`)
	}))
	defer cloud.Close()
	t.Setenv("SCW_API_URL", cloud.URL)
	t.Setenv("SCW_ACCESS_KEY", "SCWXXXXXXXXXXXXXXXXX")
	t.Setenv("SCW_SECRET_KEY", secret)
	n := node{t, t.TempDir()}
	findings := n.examine("--volume-provider=scaleway", "--volume-tag=a", "--metadata-url="+cloud.URL)
	n.want(findings, Fail, "provider", "BlockStorageFullAccess")
	if strings.Contains(Render(findings), secret) {
		t.Error("the secret was printed")
	}
}

func TestRenderCleansOutsideText(t *testing.T) {
	got := Render([]Finding{{"main", "volumes", Fail, "a\x1b[2J\nb", "tag it"}, {"main", "etcd", OK, "fine", ""}})
	want := "Cluster main\n  FAIL  volumes  a[2J b\n                 Fix: tag it\n  ok    etcd     fine\n\n1 passed, 0 warned, 1 failed, 0 skipped\n"
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestOpenKeysAndPlainURLs(t *testing.T) {
	n := newNode(t)
	key := n.path("pki/etcd-peers-ca.key")
	n.must(os.Chmod(key, 0o644))
	if got := Render(n.examine()); strings.Contains(got, "exposure") {
		t.Errorf("in a private directory:\n%s", got)
	}
	plain := exam{cluster: n.settings("--peer-urls=http://__address__:1934").Clusters[0], address: netip.MustParseAddr("10.0.0.1")}
	plain.checkExposure()
	n.want(plain.findings, Warn, "exposure", "http://0.0.0.0:1934")

	open, err := os.MkdirTemp("/tmp", "pki") // The test's own directory has private parents.
	n.must(err)
	defer func() { need.NoError(t, os.RemoveAll(open)) }()
	n.must(errors.Join(os.Chmod(open, 0o755), os.CopyFS(open, os.DirFS(n.path("pki"))), os.Chmod(open+"/client.key", 0o644)))
	n.want(n.examine("--pki-dir="+open), Warn, "exposure", "chmod o-rwx "+open+"/client.key")
}

func TestAMemberThatCannotBeManaged(t *testing.T) {
	for words, process := range map[string]model.Process{
		"etcdctl user add": {Running: true, Refusal: "it lacks a user: run etcdctl user add"},
		"address in use":   {Error: "address in use"},
		"deadline":         {Running: true, Answered: true, ProbeError: "deadline"},
	} {
		e := exam{status: model.Status{Verdict: model.Healthy}}
		e.judgeMember(model.Report{Process: process}, time.Now())
		node{T: t}.want(e.findings, Fail, "member", words)
	}
}

func TestADaemonThatCannotUseItsVolume(t *testing.T) {
	now := time.Now()
	waiting := model.Status{Current: model.Activity{Time: now.Add(-time.Minute), Step: model.StepWait, Reason: "the reason"}}
	for want, volume := range map[Result]*volumes.Volume{Warn: nil, Fail: {ID: "attached"}} {
		e := exam{cluster: config.Cluster{Provider: "scaleway"}, status: waiting, volume: volume}
		e.judgeWait(now)
		node{T: t}.want(e.findings, want, "member", "the reason")
	}
}
