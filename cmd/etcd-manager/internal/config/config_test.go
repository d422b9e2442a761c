package config

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

const (
	sampleFile = "testdata/two-clusters.yaml"
	minimal    = "--cluster-name=etcd --backup-store=/backups --data-dir=/data "
	day        = 24 * time.Hour
)

func tryLoad(environ []string, args ...string) (Daemon, error) {
	set := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags := Bind(set)
	if err := set.Parse(args); err != nil {
		return Daemon{}, err
	}
	return flags.load(environ)
}

func mustLoad(t *testing.T, line string, environ ...string) Daemon {
	t.Helper()
	d, err := tryLoad(environ, strings.Fields(line)...)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func TestDefaultsAreThoseOfKops(t *testing.T) {
	d := mustLoad(t, minimal)
	c := d.Clusters[0]
	equal(t, "port", c.Port, 8000)
	equal(t, "address given", c.Address.IsValid(), false)
	equal(t, "durations",
		[]time.Duration{c.BackupInterval, c.PollInterval, c.HourlyRetention, c.DailyRetention, c.CertDuration},
		[]time.Duration{15 * time.Minute, time.Minute, 7 * day, 730 * day, 730 * day})
	equal(t, "paths", []string{c.PKIDir, c.EtcdDir, d.StateDir}, []string{"/etc/kubernetes/pki/etcd-manager", "/opt", DefaultStateDir})
	equal(t, "hosts file when no name is in use", c.HostsFile, "")
}

func TestKopsArguments(t *testing.T) {
	d := mustLoad(t, `--backup-store=scw://state/demo.k8s.local/backups/etcd/main --client-urls=https://__name__:4001
		--cluster-name=etcd --containerized=true --dns-suffix=internal.demo.k8s.local --grpc-port=3996
		--peer-urls=https://__name__:2380 --quarantine-client-urls=https://__name__:3994 --v=6
		--volume-name-tag=noprefix=kops.k8s.io/instance-group=cp-1 --volume-provider=scaleway
		--volume-tag=noprefix=kops.k8s.io/cluster=demo.k8s.local --volume-tag=k8s.io/etcd/main=a/a,b,c
		--listen-metrics-urls=http://localhost:8081`)
	c := d.Clusters[0]
	equal(t, "tags", c.VolumeTags, []string{"noprefix=kops.k8s.io/cluster=demo.k8s.local", "k8s.io/etcd/main=a/a,b,c"})
	equal(t, "name tag", c.NameTag, "noprefix=kops.k8s.io/instance-group=cp-1")
	equal(t, "state", d.StateDir, "/rootfs/var/lib/etcd-manager")
	equal(t, "devices", c.DeviceDir, "/rootfs/dev/disk")
	equal(t, "hosts file", c.HostsFile, "/etc/hosts")
	equal(t, "verbosity", d.Verbosity, 6)
	const host = "vol-1.internal.demo.k8s.local"
	want := model.URLs{
		Peer: []string{"https://" + host + ":2380"}, Client: []string{"https://" + host + ":4001"}, Quarantine: []string{"https://" + host + ":3994"},
		ListenPeer: []string{"https://0.0.0.0:2380"}, ListenClient: []string{"https://0.0.0.0:4001"}, Metrics: []string{"http://127.0.0.1:8081"},
		Local: "https://127.0.0.1:4001", PeerHosts: []string{host}, ClientHosts: []string{host},
	}
	if diff := cmp.Diff(want, c.URLs("vol-1", netip.MustParseAddr("10.0.0.1"))); diff != "" {
		t.Error(diff)
	}
}

func TestIPv6(t *testing.T) {
	c := mustLoad(t, minimal+"--address=[fd00::1] --etcd-address=:: --join=fd00::2,[fd00::3]:9,peer.example --client-urls=https://[__address__]:4001,https://[::1]:4001").Clusters[0]
	urls := c.URLs("a", c.Address)
	equal(t, "join", c.Join, []string{"[fd00::2]:8000", "[fd00::3]:9", "peer.example:8000"})
	equal(t, "client", urls.Client, []string{"https://[fd00::1]:4001", "https://[::1]:4001"})
	equal(t, "listen", urls.ListenClient, []string{"https://[::]:4001"})
	equal(t, "local", urls.Local, "https://[::1]:4001")
	equal(t, "hosts", urls.PeerHosts, []string{"fd00::1"})
}

func TestPlainHTTP(t *testing.T) {
	for _, flags := range []string{"--etcd-insecure", "--client-urls=http://__address__:4001 --peer-urls=http://__address__:2380"} {
		c := mustLoad(t, minimal+"--etcd-address=10.0.0.1 "+flags).Clusters[0]
		urls := c.URLs("a", c.EtcdAddress)
		equal(t, flags, []string{urls.Local, urls.Peer[0]}, []string{"http://10.0.0.1:4001", "http://10.0.0.1:2380"})
		equal(t, "TLS off for etcd, for managers", []bool{c.EtcdInsecure, c.Insecure}, []bool{true, false})
	}
}

func TestAPlainClientURLOnLoopbackStaysThere(t *testing.T) {
	urls := mustLoad(t, minimal+"--client-urls=http://127.0.0.2:2379").Clusters[0].URLs("a", loopback())
	equal(t, "URLs", []string{urls.ListenClient[0], urls.Local, urls.ListenPeer[0]}, []string{"http://127.0.0.2:2379", "http://127.0.0.2:2379", "https://0.0.0.0:2380"})
}

func TestRealDNS(t *testing.T) {
	equal(t, "hosts file", mustLoad(t, minimal+"--dns-suffix=example.com --hosts-file=").Clusters[0].HostsFile, "")
}

func TestExternalProviderAndStaticConfig(t *testing.T) {
	const external = "--cluster-name=etcd --backup-store=/b --containerized --volume-provider=external --volume-tag=main-- "
	c := mustLoad(t, external).Clusters[0]
	equal(t, "paths", []string{c.VolumeRoot, c.SeedsDir}, []string{"/rootfs/mnt/disks", "/rootfs/etc/kubernetes/etcd-manager/seeds"})

	want := &Static{model.Spec{MemberCount: 1, EtcdVersion: model.Version{Major: 3, Minor: 6, Patch: 11}}, []StaticNode{{"a", []string{"node0.internal"}}}}
	c = mustLoad(t, external+`--static-config={"etcdVersion":"v3.6.11","later":1,"nodes":[{"id":"a","ip":["node0.internal"]}]}`).Clusters[0]
	equal(t, "static", c.Static, want)
	equal(t, "seeds", c.SeedsDir, "")
	file := write(t, "static-config:\n  etcdVersion: 3.6.11\n  nodes:\n    - {id: a, ip: [node0.internal]}\n")
	equal(t, "static as YAML", mustLoad(t, external+"--config="+file).Clusters[0].Static, want)
}

func TestFileWithTwoClusters(t *testing.T) {
	d := mustLoad(t, "--config="+sampleFile)
	main, events := d.Clusters[0], d.Clusters[1]
	equal(t, "metrics port", d.MetricsPort, 9300)
	equal(t, "intervals", []time.Duration{main.BackupInterval, events.BackupInterval}, []time.Duration{10 * time.Minute, time.Hour})
	equal(t, "tags add up", events.VolumeTags, []string{"cluster=demo", "etcd=events"})
	equal(t, "follows", []string{main.Follows, events.Follows}, []string{"", "main"})
	equal(t, "followed tags", events.FollowsTags, []string{"cluster=demo", "etcd=main"})

	d = mustLoad(t, "--backup-interval=1m --etcd-manager-metrics-port=0 --config="+sampleFile)
	equal(t, "flag over cluster's key", d.Clusters[1].BackupInterval, time.Minute)
	equal(t, "flag over shared key", d.MetricsPort, 0)
}

func TestEnvironment(t *testing.T) {
	const hourly, daily = "ETCD_MANAGER_HOURLY_BACKUPS_RETENTION", "ETCD_MANAGER_DAILY_BACKUPS_RETENTION"
	d := mustLoad(t, minimal+"--env-file=testdata/sample.env --cert-duration=1y2d3h",
		hourly+"=1h", daily+"=0.5y", "ETCD_MANAGER_CERT_DURATION=1h", "ETCD_MANAGER_CERT_MIN_TIME_LEFT=30d")
	c := d.Clusters[0]
	equal(t, "env file over environment", c.HourlyRetention, 3*day)
	equal(t, "environment over default", []time.Duration{c.DailyRetention, c.CertMinTimeLeft}, []time.Duration{365 * day / 2, 30 * day})
	equal(t, "flag over environment", c.CertDuration, 367*day+3*time.Hour)
	if slices.Contains(d.Env, hourly+"=1h") || !slices.Contains(d.Env, "S3_REGION=fr-par") {
		t.Errorf("environment is %q", d.Env)
	}
	if _, err := tryLoad([]string{daily + "=forever"}, strings.Fields(minimal)...); err == nil || !strings.HasPrefix(err.Error(), daily) {
		t.Errorf("a bad variable gave %v", err)
	}
}

func TestEncryptionAndRecoveryByVariable(t *testing.T) {
	const recipient = "ETCD_MANAGER_BACKUP_RECIPIENT"
	c := mustLoad(t, minimal, "ETCD_MANAGER_BACKUP_IDENTITY_FILE=/rootfs/key", "ETCD_MANAGER_AUTO_RECOVER=true").Clusters[0]
	equal(t, "identity file", c.BackupIdentityFile, "/rootfs/key")
	equal(t, "auto-recover", c.AutoRecover, true)
	for _, value := range []string{"age1a,ssh-ed25519 b c", " age1a , ssh-ed25519 b c", "age1a\r\n\nssh-ed25519 b c\n", "age1a,\nssh-ed25519 b c"} {
		equal(t, value, mustLoad(t, minimal, recipient+"="+value).Clusters[0].BackupRecipients, []string{"age1a", "ssh-ed25519 b c"})
	}
	c = mustLoad(t, minimal+"--backup-recipient=age1b --auto-recover=false", recipient+"=age1a", "ETCD_MANAGER_AUTO_RECOVER=true").Clusters[0]
	equal(t, "flag over variable", c.BackupRecipients, []string{"age1b"})
	equal(t, "flag over variable", c.AutoRecover, false)
	// A template that filled in nothing must not turn encryption off, or drop a key.
	for _, value := range []string{"", " \n", "age1a,", "age1a,,age1b"} {
		_, err := tryLoad([]string{recipient + "=" + value}, strings.Fields(minimal)...)
		wantError(t, value, err, recipient+"|empty")
	}
}

func TestLoadExportsTheEnvFile(t *testing.T) {
	t.Setenv("CONFIG_TEST_KEY", "old")
	set := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags := Bind(set)
	if err := set.Parse(strings.Fields(minimal + "--env-file=" + write(t, "CONFIG_TEST_KEY=new"))); err != nil {
		t.Fatal(err)
	}
	if _, err := flags.Load(); err != nil {
		t.Fatal(err)
	}
	equal(t, "variable", os.Getenv("CONFIG_TEST_KEY"), "new")
}

func TestEnvFileForms(t *testing.T) {
	got, err := parseEnv("f", "export A=1\n B = two words  # why\nC=\"a # b\" # c\nD='$HOME'\nE=a#b=c\nF=\nG= # none\n")
	equal(t, "error", err, nil)
	equal(t, "variables", got, []string{"A=1", "B=two words", "C=a # b", "D=$HOME", "E=a#b=c", "F=", "G="})
	for _, line := range []string{"hunter2", "KEY: hunter2", `KEY="hunter2`} {
		if _, err := parseEnv("f", "\n"+line); err == nil || !strings.HasPrefix(err.Error(), "f:2:") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", line, err)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	forms := map[string]func(string) string{
		"BOM":             func(s string) string { return "\ufeff" + s },
		"CRLF":            replace("\n", "\r\n"),
		"trailing blanks": replace("\n", " \t\n\n"),
		"spellings":       replace("member-count: 3", `member_count: "3"`, "etcd-version: 3", "etcdVersion: v3", "# Shared", "---\n#"),
		"UTF-16": func(s string) string {
			var data []byte
			for _, unit := range utf16.Encode([]rune("\ufeff" + s)) {
				data = append(data, byte(unit), byte(unit>>8))
			}
			return string(data)
		},
	}
	want := mustLoad(t, "--env-file=testdata/sample.env --config="+sampleFile)
	for name, form := range forms {
		got, err := tryLoad(nil, "--env-file", write(t, form(read(t, "testdata/sample.env"))), "--config", write(t, form(read(t, sampleFile))))
		equal(t, name+": error", err, nil)
		got.File, got.EnvFile = want.File, want.EnvFile
		equal(t, name, got, want)
	}
}

func wantError(t *testing.T, input string, err error, parts string) {
	t.Helper()
	for part := range strings.SplitSeq(parts, "|") {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.80s: got %v, want %q in it and no secret", input, err, part)
		}
	}
}

func TestBadFlagsNameTheFlagAndTheFix(t *testing.T) {
	for flags, want := range map[string]string{
		"--cluster-name=":                           "--cluster-name is missing",
		"--cluster-name=../x":                       "--cluster-name|like etcd",
		"--backup-store=":                           "--backup-store is missing",
		"--data-dir=":                               "--data-dir, or --volume-provider",
		"--volume-provider=alicloud":                `"alicloud"|scaleway, external, local`,
		"--volume-provider=scaleway":                "--volume-tag is missing",
		"--volume-provider=scaleway --volume-tag=":  "--volume-tag|1 to 512",
		"--volume-provider=local --volume-tag=a":    "--volume-root",
		"--volume-tag=a":                            "--volume-provider is missing",
		"--volume-tag=a\x1b":                        "--volume-tag|control character",
		"--backup-recipient=":                       "--backup-recipient|empty",
		"--backup-interval=15":                      "--backup-interval|like 30s",
		"--backup-interval=0":                       "--backup-interval|zero",
		"--backup-interval=-1s":                     "--backup-interval",
		"--daily-backups-retention=999y":            "--daily-backups-retention",
		"--grpc-port=70000":                         "--grpc-port|65535",
		"--grpc-port=2380":                          "--grpc-port of etcd and --peer-urls of etcd both use port 2380",
		"--etcd-manager-metrics-port=4001":          "--etcd-manager-metrics-port and --client-urls",
		"--address=0.0.0.0":                         "--address|own addresses",
		"--address=10.0.0.1:80":                     "--address|no port",
		"--join=https://a:1":                        "--join|host:port",
		"--peer-urls=10.0.0.1:2380":                 "--peer-urls|like https://",
		"--peer-urls=https://a":                     "--peer-urls|needs a port",
		"--peer-urls=https://__adress__:1":          "--peer-urls|__address__",
		"--peer-urls=https://fd00::1:2380":          "--peer-urls",
		"--client-urls=https://u:hunter2@a:1":       "--client-urls|password",
		"--client-urls=https://a:1,http://a:2":      "--client-urls mixes",
		"--network-cidr=10.0.0.0":                   "--network-cidr|10.0.0.0/16",
		"--member-count=12":                         "--member-count|1 to 9",
		"--member-count=3 --etcd-version=3.4.1":     "--etcd-version|3.5",
		"--etcd-version=3.6.18":                     "add --member-count",
		"--insecure=maybe":                          "--insecure|true",
		"--log-format=xml":                          "--log-format|json",
		"--static-config={":                         "--static-config|write JSON like",
		`--static-config={"nodes":[{"id":"../a"}]}`: "--static-config|member name",
		"--env-file=/nonexistent":                   "--env-file|/nonexistent",
		"--config=/nonexistent":                     "--config|/nonexistent",
	} {
		_, err := tryLoad(nil, strings.Fields(minimal+flags)...)
		wantError(t, flags, err, want)
	}
}

func TestBadFilesNameTheLineAndTheFix(t *testing.T) {
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(read(t, sampleFile)) }
	for content, want := range map[string]string{
		"":                          "empty",
		"- a":                       "f:1: expected keys",
		"a: [":                      "line 1",
		"v: 1\n---\nv: 2":           "second YAML document",
		"v: 1\nV: 2":                "f:2: V is already set on line 1",
		"```yaml\nv: 1\n```":        "f:1: this is a Markdown fence",
		"v:\u00a01\ninsecure: true": "f:1: the line has a no-break space",
		"clusters:\n- cluster-name: a\n\u00a0 insecure: true": "f:3: the line has a no-break space",
		"clusters: main":                                                     "clusters must list",
		"clusters:\n- state-dir: /x":                                         "f:2: state-dir applies to the whole process",
		"grpc-port: [1, 2]":                                                  "f:1: grpc-port: it takes one value",
		"volume-tag:\n- etcd: main":                                          "volume-tag: it takes a list of plain values",
		strings.Repeat("#", maxFileSize+1):                                   "--config",
		edit("backup-interval: 1h", "bakup-interval: 1h"):                    "f:20: unknown key|did you mean backup-interval?",
		edit("3.6.18", "3.10"):                                               `f:6: etcd-version|"3.10"`,
		edit("3997", "3996"):                                                 "--grpc-port of main and --grpc-port of events",
		edit("4002", "4001"):                                                 "port 4001",
		edit("s3://backups/events", "scw://backups/main/"):                   "share a --backup-store",
		edit("s3://backups/events", "s3://backups/main/sub"):                 "share a --backup-store",
		edit("s3://backups/events", "/b/", "s3://backups/main", "file:///b"): "share a --backup-store",
		edit("name: events", "name: main"):                                   "two clusters have the --cluster-name main",
		edit("[etcd=events]", "[]"):                                          "same volumes",
		edit("backup-store: s3://backups/events", ""):                        "f:14: --backup-store is missing",
		"data-dir: /d\nclusters:\n- {cluster-name: a, backup-store: /a}\n- {cluster-name: b, backup-store: /b}": "share a --data-dir",
	} {
		_, err := tryLoad(nil, "--config", write(t, content))
		wantError(t, content, err, want)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(read(f, sampleFile))
	f.Add("cluster-name: &a a\nbackup-store: *a\ndata-dir: /d\njoin: ['[::1]:1']\ncert-duration: 1.5y2d\nstatic-config: {nodes: [{id: a}]}")
	f.Fuzz(func(t *testing.T, content string) {
		doc, err := parseDocument("f", []byte(content))
		if err != nil {
			return
		}
		clusters, err := resolveClusters(Daemon{}, layer{}, doc)
		if err != nil {
			return
		}
		for _, c := range clusters {
			urls := c.URLs("a", netip.MustParseAddr("fd00::1"))
			if model.Name(c.Name).Validate() != nil || c.BackupInterval <= 0 || c.Port == 0 || len(urls.Peer) == 0 {
				t.Fatalf("accepted %+v", c)
			}
			if _, err := parseURL(urls.Local); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func FuzzEnvFile(f *testing.F) {
	f.Add(read(f, "testdata/sample.env"))
	f.Add("export A='b' # c\r\nB=\"")
	f.Fuzz(func(t *testing.T, content string) {
		env, _ := parseEnv("f", content)
		for _, entry := range env {
			if strings.IndexByte(entry, '=') < 1 || strings.ContainsAny(entry, "\x00\r\n") {
				t.Fatalf("accepted %q", entry)
			}
		}
	})
}

func TestOnDigitalOceanANameTagTellsClustersApart(t *testing.T) {
	a := Cluster{Name: "a", BackupStore: "/a", Provider: "do", VolumeTags: []string{"k8s-index"}, NameTag: "etcdCluster-main"}
	b := a
	b.Name, b.BackupStore = "b", "/b"
	need.Error(t, collision(a, b), "same volumes")
	b.NameTag = "etcdCluster-events"
	need.NoError(t, collision(a, b))
}
