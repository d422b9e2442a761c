package keeper_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"etcd-manager/backup"
	"etcd-manager/backup/included"
	"etcd-manager/backup/keeper"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
)

// flip changes a bit near the end of a stored file, and returns what puts it back.
func flip(s *FaultyStore, key string) (mend func()) {
	data := Must(os.ReadFile(s.Path(key)))
	whole := string(data)
	data[len(data)-20] ^= 1
	s.Write(key, string(data))
	return func() { s.Write(key, whole) }
}

func TestOnlyDamageIsMarkedAndNoRestoreUsesIt(t *testing.T) {
	t.Parallel()
	ctx, live, s := t.Context(), Start(t, etcd.BuiltIn()), NewStore(t)
	withKey := func() *backup.Repository {
		return Must(backup.Open(s, backup.Encryption{IdentityFile: IdentityFile(t, Must(age.GenerateX25519Identity()))}))
	}
	r, latest := withKey(), backup.Request{Name: model.LatestBackup}
	k, stop := Keep(t, r, Options(t), live.Duty())
	first := k.Status().Newest
	AwaitLog(t, r, live.Set("/a", "1"))
	second := Must(k.Snapshot(ctx, live.Duty()))
	end := live.Set("/a", "2")
	AwaitLog(t, r, end)
	stop()
	s.Keeps.Store(true)
	check := func(r *backup.Repository) backup.Checked { return Must(r.Check(ctx, backup.CheckOptions{Parallel: 2})) }

	for _, keyless := range []*backup.Repository{s.Repo(), withKey()} {
		if found := check(keyless); len(found.Damaged) > 0 || found.ByChecksum != 2 || found.Partly != 2 {
			t.Errorf("without the key: %+v", found)
		}
	}
	s.Down.Store(true)
	if found := check(r); len(found.Damaged) > 0 || len(found.Unread) != 4 {
		t.Errorf("with the store down: %+v", found)
	}
	s.Down.Store(false)

	mendSnapshot := flip(s, second+"/etcd.backup.gz.age")
	if found := check(s.Repo()); len(found.Damaged) != 1 || found.Damaged[0].File != second || len(Must(r.List(ctx))) != 1 {
		t.Fatalf("with a damaged snapshot: %+v", found)
	}
	if point := Must(r.Resolve(ctx, latest)); point.Point.Backup != first || point.Revision != end {
		t.Errorf("latest is %+v", point)
	}
	SameKeys(t, Restore(t, r, latest, live.Binary).Dump(), live.Dump())
	_, err := r.Resolve(ctx, backup.Request{Name: second})
	WantRefusal(t, err, "is damaged")

	mendSegment := flip(s, slices.Max(s.Keys("changelog/")))
	marks := len(s.Keys(""))
	for _, checker := range []*backup.Repository{r, r, s.Repo()} {
		if found := check(checker); len(found.Damaged) != 2 || len(s.Keys("")) != marks+1 {
			t.Fatalf("with a damaged segment too: %+v in %q", found, s.Keys(""))
		}
	}
	_, err = r.Resolve(ctx, latest)
	WantRefusal(t, err, "gap")

	mendSnapshot()
	mendSegment()
	if found := check(r); len(found.Mended) != 2 || len(found.Damaged) > 0 || Must(r.Resolve(ctx, latest)).Point.Backup != second {
		t.Errorf("after mending: %+v", found)
	}

	// The daily checks see each file once, across managers, and the damaged snapshot is replaced.
	s.Keeps.Store(false)
	flip(s, second+"/etcd.backup.gz.age")
	for range 2 {
		k, stop = Keep(t, r, Options(t), live.Duty())
		for range backup.Shares / 2 {
			Must(k.CheckNextShare(ctx))
		}
		if len(Must(r.Records(ctx, 100)).Checks) < backup.Shares {
			stop()
		}
	}
	Await(t, "a new snapshot", k, func(s model.BackupStatus) bool { return s.Damaged == 1 && s.Newest > second })
	files := 0
	for i, c := range Must(r.Records(ctx, 100)).Checks {
		if files += c.Files; c.Share != i+1 {
			t.Fatalf("check %d is %+v", i, c)
		}
	}
	if files < 4 || files > check(r).Files() {
		t.Errorf("the checks read %d files", files)
	}
}

func TestIncludedFilesFollowTheirBackups(t *testing.T) {
	t.Parallel()
	ctx, live, s, dir := t.Context(), Start(t, etcd.BuiltIn()), NewStore(t), t.TempDir()
	r := Must(backup.Open(s, backup.Encryption{IdentityFile: IdentityFile(t, Must(age.GenerateX25519Identity()))}))
	set := func(name, content string) {
		Check(os.WriteFile(dir+"/new", []byte(content), 0o600))
		Check(os.Rename(dir+"/new", filepath.Join(dir, name)))
	}
	contents := func(name string) (all string) {
		for _, f := range Must(r.FilesOf(ctx, name)).List {
			all += string(f.Data) + ";"
		}
		return all
	}
	set("ca", "authority")
	set("key", "old key")
	opts := Options(t)
	opts.Include, opts.IncludeSecret, opts.IncludeInterval = included.Paths{List: []string{dir + "/ca", dir + "/key"}}, []byte("secret"), 20*time.Millisecond
	_, stop := Keep(t, r, opts, live.Duty())
	stored := Must(s.List(ctx, "files/"))
	stop()

	k, _ := Keep(t, r, opts, live.Duty())
	kept := Must(k.Keep(ctx, live.Duty(), "old", "request"))
	if again := Must(k.Keep(ctx, live.Duty(), "old", "request")); again != kept || len(stored) != 1 || !slices.Equal(stored, Must(s.List(ctx, "files/"))) {
		t.Fatalf("a repeated request made %s after %s, or the same files were stored again", again, kept)
	}
	_, err := k.Keep(ctx, live.Duty(), "old", "another request")
	WantRefusal(t, err, "already")

	set("key", "new key")
	Await(t, "a snapshot of the change", k, func(s model.BackupStatus) bool { return s.Newest > kept })
	if contents("old") != "authority;old key;" || contents(model.LatestBackup) != "authority;new key;" {
		t.Errorf("the files are %q and %q", contents("old"), contents(model.LatestBackup))
	}

	Check(os.Remove(dir + "/key"))
	Await(t, "the problem", k, func(s model.BackupStatus) bool { return strings.Contains(s.FilesProblem, "key: no such file") })
	partial := Must(k.Snapshot(ctx, live.Duty()))
	if contents(partial) != "authority;new key;" || len(Must(r.FilesOf(ctx, partial)).Warnings) != 1 || k.Status().Error != "" {
		t.Errorf("with a path missing the files are %q, and the status %+v", contents(partial), k.Status())
	}
	_, err = s.Repo().FilesOf(ctx, partial)
	WantRefusal(t, err, "--backup-identity-file")
	WantRefusal(t, s.Repo().PutFiles(ctx, "plain", nil), "only ever stored encrypted")

	// A set goes only with the last backup that names it.
	for _, key := range s.Keys("files/") {
		Check(os.Chtimes(s.Path(key), time.Time{}, Must(os.Stat(s.Path(key))).ModTime().Add(-2*time.Hour)))
	}
	for _, info := range Must(r.List(ctx)) {
		Check(r.RemoveUnusedFiles(ctx))
		if info.Name <= kept && !s.Has(stored[0].Key) {
			t.Fatalf("the files of %s are gone", info.Name)
		} else if info.Name <= kept {
			Check(os.RemoveAll(s.Path(info.Name)))
		}
	}
	if s.Has(stored[0].Key) || contents(partial) != "authority;new key;" {
		t.Errorf("the store has %q", s.Keys("files/"))
	}

	Check(os.RemoveAll(s.Path("files")))
	if lost := Must(r.Losses(ctx, Must(r.Catalog(ctx)))); len(lost) == 0 || !strings.HasPrefix(lost[0], "files/") {
		t.Errorf("without the files, %q count as lost", lost)
	}
	files := []included.File{{Path: "/ca"}}
	if now := time.Now(); Must(r.NameFiles(files, false, opts.IncludeSecret, now)) == Must(r.NameFiles(files, false, opts.IncludeSecret, now.Add(24*time.Hour))) {
		t.Error("the files are not stored again the next day, so their lock would end")
	}
}

func TestADrillIsRecordedWithItsUndecodableObjects(t *testing.T) {
	t.Parallel()
	live, s, opts := Start(t, etcd.BuiltIn()), NewStore(t), Options(t)
	live.Set("/registry/configmaps/shop/mended", "\xff")
	live.Set("/registry/configmaps/shop/mended", `{"apiVersion":"v1","kind":"ConfigMap"}`)
	live.Set("/registry/secrets/shop/db", "k8s:enc:aesgcm:v1:key1:...")
	live.Set("/registry/pods/shop/broken", "k8s\x00\xff")
	live.Set("/other/key", "no object")
	_, stop := Keep(t, s.Repo(), opts, live.Duty())
	stop()
	opts.VerifyInterval = time.Nanosecond
	k := keeper.New(s.Repo(), opts)
	Must(k.DrillIfDue(t.Context(), live.Duty(), "first"))
	Check(os.Truncate(s.Path(Must(s.Repo().Names(t.Context()))[0]+"/etcd.backup.gz"), 100))
	_, err := k.DrillIfDue(t.Context(), live.Duty(), "first")
	WantRefusal(t, err, "truncated")
	drills := Must(s.Repo().Records(t.Context(), 10)).Drills
	if len(drills) != 2 || !strings.Contains(drills[1].Error, "truncated") || k.Status().Undecodable != 1 {
		t.Fatalf("the records are %+v, and the status %+v", drills, k.Status())
	}
	if o := drills[0].Objects; o.Decoded != 1 || o.Encrypted != 1 || o.Undecodable != 1 || o.Examples != nil {
		t.Errorf("the drill counted %+v", o)
	}
}
