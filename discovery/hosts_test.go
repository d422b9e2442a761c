package discovery

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/test/need"
)

type addresses = map[model.Name]netip.Addr

const (
	begin     = "# Begin host entries managed by etcd-manager[etcd] - do not edit\n"
	end       = "# End host entries managed by etcd-manager[etcd]\n"
	localhost = "127.0.0.1\tlocalhost\n"
	database  = "192.0.2.7 db.example # mine\n"
	events    = "# Begin host entries managed by etcd-manager[etcd-events] - do not edit\n10.0.0.1\tevents-a.x\n# End host entries managed by etcd-manager[etcd-events]\n"
	wanted    = begin + "10.0.0.1\ta.x\n10.0.0.2\tb.x\n" + end
)

var (
	twoMembers = block{cluster: "etcd", suffix: ".x", addresses: addresses{"a": ip(1), "b": ip(2)}}
	// Each has the foreign lines localhost, database and events.
	awkward = map[string]string{
		"no block":         localhost + database + events,
		"no final newline": localhost + events + strings.TrimSpace(database),
		"must grow":        localhost + begin + "10.0.0.9\ta.x\n" + end + database + events,
		"must shrink":      localhost + begin + "10.100.100.9\ta.x\n10.100.100.8\tb.x\n" + end + database + events,
		"shrinks at end":   localhost + database + events + begin + "10.100.100.9\ta.x\n10.100.100.8\tb.x\n" + end,
		"no end":           begin + "10.0.0.9\ta.x\n" + localhost + database + events,
		"no begin":         localhost + end + database + events,
		"swapped":          end + localhost + begin + database + events,
		"twice":            wanted + localhost + wanted + database + events,
		"foreign inside":   begin + localhost + "10.0.0.9\ta.x\n" + database + end + events,
		"around another":   localhost + begin + events + database + end,
		"from Windows":     text.BOM + strings.ReplaceAll(begin+"10.0.0.9\ta.x \n"+end+localhost+database+events, "\n", "\r\n"),
	}
)

func put(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func get(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func hostsFile(t *testing.T, content string) string {
	return put(t, filepath.Join(t.TempDir(), "hosts"), content)
}

func mustWrite(t *testing.T, b block, path string) []string {
	t.Helper()
	conflicts, err := WriteHosts(path, b.cluster, b.suffix, b.addresses)
	if err != nil {
		t.Error(err)
	}
	return conflicts
}

func wantOnce(t *testing.T, content string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Count(strings.ReplaceAll(content, "\r", ""), strings.TrimSpace(part)) != 1 {
			t.Fatalf("want %q once in:\n%s", part, content)
		}
	}
}

func TestHostsMatchUpstreamInPlace(t *testing.T) {
	want := get(t, need.Shared(t, "kops-etcd-manager/hosts.txt"))
	before, _, _ := strings.Cut(want, "\n#")
	path := hostsFile(t, before)
	// A second name for the inode sees what a bind mount would.
	if err := os.Link(path, path+".mount"); err != nil {
		t.Fatal(err)
	}
	mustWrite(t, block{cluster: "etcd", suffix: ".internal.example.k8s.local", addresses: addresses{
		"n1": netip.MustParseAddr("127.0.0.11"), "n2": netip.MustParseAddr("127.0.0.12"), "n3": netip.MustParseAddr("127.0.0.13"),
	}}, path)
	if got := get(t, path+".mount"); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestHostsInUTF16AreRefused(t *testing.T) {
	const saved = "\xff\xfe#\x00\n\x00"
	path := hostsFile(t, saved)
	if _, err := twoMembers.write(path); err == nil || !strings.Contains(err.Error(), "save it as UTF-8") || get(t, path) != saved {
		t.Errorf("got %v, and the file holds %q", err, get(t, path))
	}
}

func TestHostsUnchangedAreNotWritten(t *testing.T) {
	path := hostsFile(t, text.BOM+strings.ReplaceAll(wanted+localhost, "\n", " \r\n"))
	old := time.Unix(1e9, 0)
	if err := os.Chtimes(path, old, old); err != nil {
		t.Fatal(err)
	}
	mustWrite(t, twoMembers, path)
	if info, err := os.Stat(path); err != nil || !info.ModTime().Equal(old) {
		t.Errorf("the file was written (%v)", err)
	}
}

func TestBrokenMarkers(t *testing.T) {
	for name, content := range awkward {
		t.Run(name, func(t *testing.T) {
			path := hostsFile(t, content)
			if conflicts := mustWrite(t, twoMembers, path); conflicts != nil {
				t.Error(conflicts)
			}
			wantOnce(t, get(t, path), wanted, begin, end, localhost, database, events)
			if got := get(t, path); strings.Count(got, "\ta.x") != 1 {
				t.Errorf("an old entry is left in:\n%s", got)
			}
		})
	}
}

func TestKilledAfterAnyByte(t *testing.T) {
	for name, content := range awkward {
		t.Run(name, func(t *testing.T) {
			data := []byte(content)
			edits, _ := twoMembers.plan(data)
			for _, e := range edits {
				for n := 1; n <= len(e.text); n++ {
					torn := edit{e.offset, e.text[:n]}.apply(data)
					wantOnce(t, string(torn), localhost, database, events)
					wantOnce(t, withoutComments(settle(t, twoMembers, torn)), wanted, localhost, database, events)
				}
				data = e.apply(data)
			}
		})
	}
}

// withoutComments keeps the markers. Half of one can read as a comment, which
// stays like any other.
func withoutComments(content string) string {
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(content)), func(l string) bool {
		return strings.HasPrefix(l, "#") && !strings.Contains(l, "[etcd")
	}), "")
}

// settle applies a plan, and checks that nothing is then left to do.
func settle(t *testing.T, b block, data []byte) string {
	t.Helper()
	edits, _ := b.plan(data)
	for _, e := range edits {
		data = e.apply(data)
	}
	if again, _ := b.plan(data); again != nil {
		t.Fatalf("%q still needs %+v", data, again)
	}
	return string(data)
}

func TestTwoDaemonsAtOnce(t *testing.T) {
	path := hostsFile(t, localhost+database)
	var daemons sync.WaitGroup
	for _, cluster := range []string{"etcd", "etcd-events"} {
		daemons.Go(func() {
			for i := range 30 {
				mustWrite(t, block{cluster: cluster, suffix: ".x", addresses: addresses{model.Name(cluster): ip([]int{200, 30, 1}[i%3])}}, path)
			}
		})
	}
	daemons.Wait()
	wantOnce(t, get(t, path), localhost, database, begin+"10.0.0.1\tetcd.x\n"+end, strings.Replace(events, "events-a", "etcd-events", 1))
	if size := len(get(t, path)); size > 1000 {
		t.Errorf("the file grew to %d bytes", size)
	}
}

func TestYieldsToOtherWriters(t *testing.T) {
	path := hostsFile(t, awkward["must shrink"])
	read := []byte(get(t, path))
	edits, _ := twoMembers.plan(read)
	lock, err := fsutil.Lock(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := editHosts(path, read, edits); err == nil || get(t, path) != string(read) {
		t.Error("wrote under another's lock")
	}
	lock.Close()
	put(t, path, events+localhost)
	if err := editHosts(path, read, edits); err == nil || get(t, path) != events+localhost {
		t.Error("wrote over a change that was made without the lock")
	}
}

func TestStaleLinesAreReported(t *testing.T) {
	stale := strings.Replace(events, "10.0.0.1\tevents-a.x", "10.0.0.9\tB.x.\n10.0.0.1 a.x\n#10.0.0.8 a.x", 1)
	path := hostsFile(t, stale)
	for range 2 {
		if got := mustWrite(t, twoMembers, path); !slices.Equal(got, []string{"10.0.0.9 B.x."}) {
			t.Errorf("conflicts are %q", got)
		}
	}
	wantOnce(t, get(t, path), stale, wanted)
}

func TestHostsKeepMembersThatUpstreamRuns(t *testing.T) {
	path := hostsFile(t, begin+"10.0.0.2\tb.x\n10.0.0.3\tgone.x\n10.0.0.9\ta.x\n"+end)
	mustWrite(t, block{cluster: "etcd", suffix: ".x", addresses: addresses{"a": ip(1)}}, path)
	wantOnce(t, get(t, path), begin+"10.0.0.1\ta.x\n10.0.0.2\tb.x\n10.0.0.3\tgone.x\n"+end)
	d := New(Options{Self: self})
	d.Expect(voters, 3)
	if _, err := d.WriteHosts(path, "etcd", ".x"); err != nil || get(t, path) != wanted {
		t.Errorf("%v:\n%s", err, get(t, path))
	}
}

func TestHostsRefuseUnsafeText(t *testing.T) {
	path := hostsFile(t, localhost)
	for _, b := range []block{{cluster: "a\nb"}, {cluster: "etcd", suffix: ".x y"}, {cluster: "etcd", addresses: addresses{"a\n1.2.3.4 b": ip(1)}}} {
		if _, err := b.write(path); err == nil || get(t, path) != localhost {
			t.Errorf("%+v was written", b)
		}
	}
}

func FuzzHosts(f *testing.F) {
	for _, content := range awkward {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		after := settle(t, twoMembers, []byte(content))
		for _, l := range parseHosts(content) {
			mayBeOurs := l.text == "" || l.text == "x" || strings.Contains(l.text, "[etcd]") || strings.Contains(strings.ToLower(l.text), ".x")
			if !mayBeOurs && (len(after) < l.end || after[l.start:l.end] != content[l.start:l.end]) {
				t.Fatalf("%q was lost from %q", l.text, after)
			}
		}
	})
}
