package controlfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
)

var (
	errOutage  = errors.New("outage")
	sampleSpec = model.Spec{MemberCount: 3, EtcdVersion: model.Version{Major: 3, Minor: 6, Patch: 18}}
)

// watched is a directory store that counts its Gets, and fails on demand.
type watched struct {
	store.Store
	gets          int
	failGet       string
	refuseDeletes bool
	// sameTime hides changes from a listing, as S3's whole seconds can.
	sameTime bool
}

func (w *watched) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	w.gets++
	if key == w.failGet {
		return nil, errOutage
	}
	return w.Store.Get(ctx, key)
}

func (w *watched) Delete(ctx context.Context, key string) error {
	if w.refuseDeletes {
		return errOutage
	}
	return w.Store.Delete(ctx, key)
}

func (w *watched) List(ctx context.Context, prefix string) ([]store.Object, error) {
	objects, err := w.Store.List(ctx, prefix)
	for i := 0; w.sameTime && i < len(objects); i++ {
		objects[i].Modified = time.Time{}
	}
	return objects, err
}

type rig struct {
	*Files
	t    *testing.T
	dir  string
	disk *watched
}

func newRig(t *testing.T) rig {
	dir := t.TempDir()
	s, err := stores.Open(dir, nil)
	need.NoError(t, err)
	w := &watched{Store: s}
	return rig{New(w), t, dir, w}
}

// kopsRig holds a store that kOps' etcd-manager wrote.
func kopsRig(t *testing.T) rig {
	r := newRig(t)
	need.NoError(t, exec.Command(need.Program(t, "tar"), "-xzf", need.Shared(t, "kops-etcd-manager/store.tar.gz"), "-C", r.dir).Run())
	return r
}

func same[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func wantInvalid(t testing.TB, err error, text string) {
	t.Helper()
	if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an invalid file and %q", err, text)
	}
}

func (r rig) write(key, text string) {
	r.t.Helper()
	need.NoError(r.t, r.disk.Put(r.t.Context(), key, strings.NewReader(text)))
}

func (r rig) text(key string) string {
	r.t.Helper()
	data, err := r.get(r.t.Context(), key)
	need.NoError(r.t, err)
	return string(data)
}

func (r rig) view() View {
	r.t.Helper()
	v, err := r.Read(r.t.Context())
	need.NoError(r.t, err)
	return v
}

func TestEmptyStore(t *testing.T) {
	r := newRig(t)
	same(t, r.view(), View{SpecMissing: true, QuotaMissing: true})
	_, specErr := r.Spec(t.Context())
	_, statusErr := r.Status(t.Context())
	if !errors.Is(specErr, store.ErrNotFound) || !errors.Is(statusErr, store.ErrNotFound) {
		t.Fatal(specErr, statusErr)
	}
}

func TestSharedFilesKeepTheirShape(t *testing.T) {
	r, sample := newRig(t), kopsRig(t)
	r.now = func() time.Time { return time.Unix(0, 1798191422110803652) }
	need.NoError(t, r.CreateSpec(t.Context(), sampleSpec))
	if err := r.CreateSpec(t.Context(), model.Spec{MemberCount: 1}); !errors.Is(err, store.ErrExists) {
		t.Fatal(err)
	}
	r.write(markerKey, "")
	same(t, r.view(), View{Spec: sampleSpec, QuotaMissing: true, Created: true, MarkerEmpty: true})
	need.NoError(t, r.MarkCreated(t.Context()))
	r.now = time.Now
	need.NoError(t, r.MarkCreated(t.Context()))
	for _, key := range []string{specKey, markerKey} {
		same(t, strings.Fields(r.text(key)), strings.Fields(sample.text(key)))
	}
}

func TestSpecsAsPeopleSaveThem(t *testing.T) {
	const plain = `{"memberCount": 3, "etcdVersion": "3.6.18"}`
	for _, text := range []string{
		"\ufeff" + plain + " \r\n\r\n",
		"\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"{\r\n\t\"etcd_version\": \"v3.6.18 \",\r\n\t\"member_count\": \"3\"\r\n}",
		`{"memberCount": 3.0, "etcdVersion": "3.6.18"}`,
	} {
		got, err := parseSpec([]byte(text))
		need.NoError(t, err)
		same(t, got, sampleSpec)
	}
	got, err := parseSpec([]byte(`{"memberCount": 1, "etcdVersion": null}`))
	need.NoError(t, err)
	same(t, got, model.Spec{MemberCount: 1})
}

func TestABrokenSpecDoesNotFailRead(t *testing.T) {
	for text, want := range map[string]string{
		" ":                                     "it is empty",
		"memberCount: 3":                        "line 1 is not valid JSON",
		"{\n\"memberCount\": 3,\n}":             "line 3 is not valid JSON",
		`{"memberCount": 3} {}`:                 "not valid JSON",
		`[3]`:                                   "expected a JSON object",
		`{}`:                                    "memberCount is missing",
		`{"members": 3}`:                        `unknown key "members"`,
		`{"memberCount": 3, "member_count": 5}`: "memberCount is given twice",
		`{"memberCount": 2.5}`:                  "whole number",
		`{"memberCount": 0}`:                    "out of range",
		`{"memberCount": 4294967299}`:           "out of range",
		`{"memberCount":3,"etcdVersion":3.6}`:   "in quotes",
		`{"memberCount":3,"etcdVersion":"3.6"}`: "all three numbers",
		strings.Repeat(" ", smallFileLimit+1):   "limit of 64 KiB",
	} {
		r := newRig(t)
		r.write(specKey, text)
		v := r.view()
		wantInvalid(t, v.SpecError, want)
		wantInvalid(t, v.SpecError, specKey)
		if v.SpecMissing || v.Spec != (model.Spec{}) {
			t.Fatalf("%.40q gave %+v", text, v)
		}
		_, err := r.Spec(t.Context())
		wantInvalid(t, err, want)
	}
}

func TestReadFetchesLittleYetSeesEverySpec(t *testing.T) {
	r, now := newRig(t), time.Now()
	r.now, r.disk.sameTime = func() time.Time { return now }, true
	r.write(specKey, `{"memberCount":3}`)
	_, err := r.Record(t.Context(), model.Generation{Token: "a"})
	need.NoError(t, errors.Join(err, r.MarkCreated(t.Context()), r.SetStatus(t.Context(), model.Status{})))
	r.view()
	r.write(specKey, `{"memberCount":5}`)
	r.disk.gets = 0
	for range 2 {
		now = now.Add(5 * time.Second)
		r.view()
	}
	same(t, r.view().Spec.MemberCount, 5)
	same(t, r.disk.gets, 1)
	for _, count := range []int{1, 7} { // Our own writes show at once.
		need.NoError(t, r.SetSpec(t.Context(), model.Spec{MemberCount: count}))
		same(t, r.view().Spec.MemberCount, count)
	}
}

func TestReadIsCompleteOrFails(t *testing.T) {
	r := newRig(t)
	_, err := r.Record(t.Context(), model.Generation{Token: "a"})
	c := r.queue(model.Command{Kind: model.CommandReset})
	need.NoError(t, errors.Join(err, r.SetSpec(t.Context(), sampleSpec), r.SetResult(t.Context(), c, running)))
	for _, key := range []string{specKey, generationKey(1), commandKey(commandsDir, c.ID), commandKey(progressDir, c.ID), commandKey(resultsDir, c.ID)} {
		r.disk.failGet = key
		if _, err := New(r.disk).Read(t.Context()); !errors.Is(err, errOutage) {
			t.Errorf("without %s: %v", key, err)
		}
	}
}

func TestTheFirstRecordOfANumberStands(t *testing.T) {
	r := newRig(t)
	for _, token := range []model.Token{"b", "rival", "b"} {
		got, err := r.Record(t.Context(), model.Generation{Token: token, Ancestors: []model.Token{"a"}})
		need.NoError(t, err)
		same(t, got.Token, "b")
	}
	_, err := r.Record(t.Context(), model.Generation{Token: "a"})
	need.NoError(t, err)
	r.write(generationsDir+"000009.json.bak", "stray")
	same(t, r.view().Latest.Lineage(), []model.Token{"a", "b"})
}

func TestADamagedRecordFailsRead(t *testing.T) {
	for _, text := range []string{"", `{"token":"a"}`, `{"format":1,"token":"../a"}`, `{"format":1,"token":"b","ancestors":["a"]}`} {
		r := newRig(t)
		r.write(generationKey(1), text)
		_, err := r.Read(t.Context())
		wantInvalid(t, err, "000001.json is damaged")
		_, err = r.Record(t.Context(), model.Generation{Token: "a"})
		wantInvalid(t, err, "000001.json is damaged")
		same(t, r.text(generationKey(1)), text)
	}
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	r, newer := newRig(t), fmt.Sprintf(`{"format":%d}`, model.Format+1)
	r.write(generationKey(1), newer)
	r.write(statusKey, newer)
	_, readErr := r.Read(t.Context())
	_, statusErr := r.Status(t.Context())
	for key, err := range map[string]error{generationKey(1): readErr, statusKey: statusErr} {
		if e, ok := errors.AsType[*model.NewerFormatError](err); !ok || !strings.HasSuffix(e.File, key) {
			t.Errorf("%s: %v", key, err)
		}
	}
}

func TestPauseAndStatus(t *testing.T) {
	r := newRig(t)
	for _, paused := range []bool{false, true, true, false} {
		need.NoError(t, r.SetPaused(t.Context(), paused))
		same(t, r.view().Paused, paused)
	}
	need.NoError(t, r.SetStatus(t.Context(), model.Status{Cluster: "etcd"}))
	wantInvalid(t, r.SetStatus(t.Context(), model.Status{Summary: strings.Repeat("x", largeFileLimit)}), "limit")
	got, err := r.Status(t.Context())
	need.NoError(t, err)
	same(t, got.Cluster, "etcd")
}

func FuzzSpec(f *testing.F) {
	f.Add([]byte(`{"memberCount": 3, "etcdVersion": "3.6.18"}`))
	f.Add([]byte("\ufeff{\"member_count\":\"5\",\"etcd_version\":null}\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		spec, err := parseSpec(data)
		if err != nil {
			return
		}
		encoded, err := encodeSpec(spec)
		need.NoError(t, err)
		again, err := parseSpec(encoded)
		need.NoError(t, err)
		same(t, again, spec)
	})
}
