package main

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/browse"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	bt "etcd-manager/test/backuptest"
)

// storedObject is an object as the API server stores it with JSON as its media type.
func storedObject(apiVersion, kind, name, manager, metadata, body string) string {
	return fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":%q,%s"managedFields":[{"manager":%q,"time":"2026-01-02T03:04:05Z"}]},%s}`,
		apiVersion, kind, name, metadata, manager, body)
}

// lacks runs a command line, and requires that its output has none of the texts.
func (o *testOperator) lacks(line string, texts ...string) {
	o.t.Helper()
	_, stdout, stderr := o.try(strings.Fields(line)...)
	for _, text := range texts {
		if strings.Contains(stdout+stderr, text) {
			o.t.Errorf("%s: the output has %q\n%s%s", line, text, stdout, stderr)
		}
	}
}

// paste runs the command that a failing one recommends.
func (o *testOperator) paste(line string, texts ...string) {
	o.t.Helper()
	_, _, stderr := o.try(strings.Fields(line)...)
	advice := regexp.MustCompile("`etcd-manager ([^`]*)`").FindStringSubmatch(stderr)
	if advice == nil {
		o.t.Fatalf("%s recommends nothing: %s", line, stderr)
	}
	o.run(advice[1], exitOK, texts...)
}

func TestReadingAClustersPast(t *testing.T) {
	const password, sealedKey = "aHVudGVyMg==", "/registry/secrets/shop/sealed"
	o, live := newOperator(t).withCluster(), bt.Start(t, etcd.BuiltIn())
	o.must(o.files.SetSpec(t.Context(), model.Spec{MemberCount: 3}))
	secret := func(name, manager, value string) string {
		applied := fmt.Sprintf(`"annotations":{"kubectl.kubernetes.io/last-applied-configuration":%q},`, value)
		return storedObject("v1", "Secret", name, manager, applied, fmt.Sprintf(`"data":{"password":%q}`, value))
	}
	node := func(beat string) string {
		return storedObject("v1", "Node", "n1", "kubelet", "", fmt.Sprintf(`"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}`, beat))
	}
	key, config := []byte("0123456789abcdef"), filepath.Join(t.TempDir(), "encryption.yaml")
	o.must(os.WriteFile(config, fmt.Appendf(nil, "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"+
		"- resources: [secrets]\n  providers:\n  - aesgcm: {keys: [{name: key1, secret: %s}]}\n", base64.StdEncoding.EncodeToString(key)), 0o600))
	seal := func(plain string) string {
		return "k8s:enc:aesgcm:v1:key1:" + string(bt.Must(cipher.NewGCMWithRandomNonce(bt.Must(aes.NewCipher(key)))).Seal(nil, nil, []byte(plain), []byte(sealedKey)))
	}
	remove := func(key string) int64 { return bt.Must(live.Delete(t.Context(), key)).Header.Revision }
	const crd, widget = "/registry/apiextensions.k8s.io/customresourcedefinitions/widgets.example.com", "/registry/example.com/widgets/shop/w"
	live.Set(crd, storedObject("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", "helm", "", `"spec":{"scope":"Namespaced","names":{"kind":"Widget","shortNames":["wd"]}}`))
	live.Set(widget, storedObject("example.com/v1", "Widget", "w", "helm", "", `"spec":{"size":1}`))
	live.Set("/registry/minions/n1", node("1"))
	live.Set(sealedKey, seal(secret("sealed", "vault", password)))
	start := live.Set("/registry/secrets/shop/db", secret("db", "kubectl-create", "b2xk"))
	repo := bt.StoreAt(o.dir).Repo()
	_, stop := bt.Keep(t, repo, bt.Options(t), live.Duty())
	changed := live.Set("/registry/secrets/shop/db", secret("db", "rotator", password))
	bt.AwaitLog(t, repo, changed)
	between := time.Now().UTC().Format(time.RFC3339Nano)
	live.Set("/registry/minions/n1", node("2"))
	live.Set(sealedKey, seal(secret("sealed", "vault", password)))
	for i := range 3 {
		live.Set("/registry/leases/shop/lock", storedObject("coordination.k8s.io/v1", "Lease", "lock", "elector", "", fmt.Sprintf(`"spec":{"leaseTransitions":%d}`, i)))
	}
	live.Set("/registry/configmaps/shop/broken", "k8s\x00\xff\xff")
	live.Set("/app/motd", "hello\nworld")
	live.Set("/app/\x1b[2J", "\x1b[2J")
	live.Set("/app/blob", "\x00\xff\x1b")
	live.Set(widget, storedObject("example.com/v1", "Widget", "w", "helm", `"deletionTimestamp":"2026-01-02T03:04:05Z",`, `"spec":{"size":1}`))
	remove(widget)
	remove(crd)
	deleted := remove("/registry/secrets/shop/db")
	bt.AwaitLog(t, repo, deleted)
	stop()
	live.Kill()
	from, opened := fmt.Sprint(" --from-revision ", start), " --encryption-config "+config

	var events []browse.Event
	o.must(json.Unmarshal([]byte(o.run("history secret/db -n shop --json", exitOK)), &events))
	var got []string
	for _, e := range events {
		got = append(got, fmt.Sprint(e.Change, " ", e.Revision, " ", e.Manager))
	}
	if want := fmt.Sprintf("[existing %d kubectl-create changed %d rotator deleted %d ]", start, changed, deleted); fmt.Sprint(got) != want {
		t.Errorf("the history is %q, want %s", got, want)
	}
	for line, want := range map[string][]string{
		"history wd/w -n shop":                               {"existing", "deleting", "deleted", "widget.example.com/w -n shop"},
		"history -n shop":                                    {"(encrypted)", "configmap/broken"},
		"history -n shop" + opened:                           {"vault"},
		"history --since 1h":                                 {"rotator", "nothing is kept from before"},
		"history leases":                                     {"elector"},
		"history --heartbeats":                               {"lease.coordination.k8s.io/lock", "node/n1"},
		"history /app/motd --deleted":                        {"No such change"},
		"show secret/db -n shop --to-time " + between:        {"password: (hidden)"},
		"show secret/sealed -n shop --show-secrets" + opened: {"password: " + password},
		"show -n shop":                                       {"# secret/sealed -n shop\n# (encrypted with aesgcm key key1", "cannot be decoded", "1 value stayed encrypted"},
		"show /app/blob":                                     {"00 ff 1b", "--raw"},
		"show /app/blob --json":                              {`"valueBase64": "AP8b"`},
		"diff -n shop --to-time " + between + from:           {"-  password: (hidden, before)\n+  password: (hidden, after)"},
		"diff secret/db -n shop --show-secrets" + from:       {"+++ /dev/null", "-  password: b2xk"},
		"diff --stat" + from + opened:                        {"4 created, 0 changed and 3 deleted", "widgets.example.com"},
		"diff --stat --heartbeats" + from:                    {"5 created, 2 changed and 3 deleted"},
		"diff /app/motd --from-time now":                     {"Nothing differs"},
		"usage":                                              {"7 keys", "14 writes", "elector", "/app/", "(deletions)"},
		"usage -n shop --since " + between + opened:          {"3 keys", "8 writes", "vault"},
		"restore-backup --dry-run --to-time " + between:      {"4 created, 1 changed and 3 deleted", "Nothing was changed"},
	} {
		o.run(line, exitOK, want...)
	}
	for line, want := range map[string]string{"show /app/motd": "hello\nworld", "show /app/blob --raw": "\x00\xff\x1b", "history /app/motd --deleted --json": "[]\n"} {
		if got := o.run(line, exitOK); got != want {
			t.Errorf("%s printed %q, want %q", line, got, want)
		}
	}
	o.paste("show secret/db -n shop --show-secrets", "password: "+password)
	o.paste("show widget/w -n shop"+opened, "size: 1")
	o.paste("history --deleted", "name: db")
	o.lacks("history", "lock", "node/n1")
	o.lacks("history secret/db -n shop --until "+between, "deleted")
	o.lacks("history secret/db -n shop --since "+between, "rotator", "existing")
	for _, line := range []string{"history", "diff" + from, "diff --stat" + from, "usage", "show --prefix /", "show --prefix / --to-time " + between, "show /registry/secrets/shop/sealed"} {
		o.lacks(line+opened, password, "b2xk", "\x1b", "\x00")
		o.lacks(line+opened+" --json", password, "b2xk", "\x1b", "\x00")
	}

	for line, want := range map[string]string{
		"show secret/seald -n shop":                  "did you mean secret/sealed -n shop?",
		"history secret/sealed":                      "did you mean secret/sealed -n shop?",
		"diff -n shpo" + from:                        "did you mean -n shop?",
		"show /app/motd /app/mot":                    "did not find the key /app/mot",
		"show widgte/w":                              "did you mean widget?",
		"show secret/sealed -n shop":                 "--encryption-config",
		"show /app/motd --to-time " + between:        "did not find the key /app/motd",
		"show /app/motd --to-revision 1":             "outside what is kept",
		"diff --from-time 2020-01-01T00:00:00Z":      "outside what is kept",
		"history --until 2020-01-01T00:00:00Z":       "outside what is kept",
		"usage --since 2999-01-01T00:00:00Z":         "in the future",
		"show /app/motd --to-backup ../../something": "not a backup's name",
	} {
		o.run(line, exitError, want)
	}
	o.wantQueue()
}

func TestPlainKeysAreNeverMisreported(t *testing.T) {
	o, live := newOperator(t).withCluster(), bt.Start(t, etcd.BuiltIn())
	live.Set("/app/secrets/token", "hunter2")
	live.Set("config/db", "no slash")
	repo := bt.StoreAt(o.dir).Repo()
	k, stop := bt.Keep(t, repo, bt.Options(t), live.Duty())
	bt.AwaitLog(t, repo, live.Set("/a", "1"))
	deleted := bt.Must(live.Delete(t.Context(), "config/db")).Header.Revision
	bt.AwaitLog(t, repo, deleted)
	during := time.Now().UTC().Format(time.RFC3339Nano)
	bt.AwaitLog(t, repo, live.Set("/a", "2"))
	bt.Must(k.Snapshot(t.Context(), live.Duty()))
	stop()

	o.run("show /app/secrets/token --raw", exitError, "--show-secrets")
	o.run("show /app/secrets/token --raw --show-secrets", exitOK, "hunter2")
	o.paste("history --deleted", "no slash")
	o.must(os.Remove(bt.Must(filepath.Glob(fmt.Sprintf("%s/changelog/*/%019d-*", o.dir, deleted)))[0]))
	o.run("history --deleted --until "+during, exitError, "has a gap")
}

func TestReadingCommandsRefuseSlips(t *testing.T) {
	o := newOperator(t)
	for line, want := range map[string]string{
		"show":                                   "say what to show",
		"diff":                                   "say where to start",
		"diff --from-revision 3 --from-time now": "--from-time or --from-revision, not both",
		"history --namespace=":                   "--namespace is missing its value",
		"history secrets --prefix /a":            "--prefix selects by etcd key",
		"history --since now --until 2020-01-01T00:00:00Z": "swap them",
		"usage --encryption-config /nonexistent":           "reading --encryption-config",
	} {
		o.run(line, exitUsage, want)
	}
	o.run("history", exitError, "is not a backup store")
}

func TestReadingTheBackupsOfKops(t *testing.T) {
	for _, archive := range []string{"store.tar.gz", "store-3.5.tar.gz"} {
		o := newOperator(t).withSample(archive)
		var usage browse.Usage
		o.must(json.Unmarshal([]byte(o.run("usage --json", exitOK)), &usage))
		if usage.Count != 201 {
			t.Fatalf("%s has %d keys, want 201", archive, usage.Count)
		}
		largest := usage.Largest[0].Name
		o.run("show "+largest+" --to-time "+usage.At.Time.Format(time.RFC3339), exitOK)
		o.run("history "+largest, exitOK, largest)
		o.run("diff --stat --from-backup "+bt.Must(bt.StoreAt(o.dir).Repo().Names(t.Context()))[0], exitOK, "0 deleted", usage.At.Backup)
	}
}
