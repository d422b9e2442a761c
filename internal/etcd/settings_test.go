package etcd

import (
	"context"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

func TestEverySettingOfEveryVersionHasAClass(t *testing.T) {
	t.Parallel()
	flag, found := regexp.MustCompile(`(?m)^\s+(?:etcd )?--([a-z0-9-]+)`), map[string]bool{}
	for _, version := range []string{etcdbin.V35, etcdbin.V36, etcdbin.V37} {
		cmd, err := command(release(t, version))
		need.NoError(t, err)
		cmd.Args, cmd.Env = append(cmd.Args, "--help"), []string{}
		help, err := cmd.CombinedOutput()
		need.NoError(t, err)
		for _, match := range flag.FindAllStringSubmatch(string(help), -1) {
			key := newestName(strings.ToUpper(strings.ReplaceAll(match[1], "-", "_")))
			found[key] = true
			if classes()[key] == "" {
				t.Errorf("etcd %s has --%s, which has no class", version, match[1])
			}
		}
	}
	for key := range classes() {
		if !found[key] {
			t.Errorf("no etcd has %s", key)
		}
	}
}

func TestTheManualClassesEverySetting(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/etcd-settings.md")
	need.NoError(t, err)
	listed := map[string]class{}
	for _, row := range regexp.MustCompile(`(?m)^\| (works|ours|refused) \|([^|]*)\|`).FindAllStringSubmatch(string(page), -1) {
		for _, key := range regexp.MustCompile(`[A-Z][A-Z0-9_]+`).FindAllString(row[2], -1) {
			listed[key] = class(row[1])
		}
	}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(listed)), slices.Collect(maps.Keys(classes()))) {
		if listed[key] != classes()[key] {
			t.Errorf("%s is %q in the manual, and %q in the code", key, listed[key], classes()[key])
		}
	}
}

func TestSettingsThatWouldBlindTheManagerAreRefusedByName(t *testing.T) {
	for _, env := range [][]string{
		{"ETCD_WAL_DIR=/logs"}, {"ETCD_PEER_CERT_ALLOWED_CN=a"}, {"ETCD_PEER_CERT_ALLOWED_HOSTNAME=a"}, {"ETCD_CLIENT_CERT_ALLOWED_HOSTNAME=a"},
		{"ETCD_MAX_REQUEST_BYTES=100"}, {"ETCD_MAX_CONCURRENT_STREAMS=1"}, {"ETCD_MAX_LEARNERS=0"}, {"ETCD_EXPERIMENTAL_MAX_LEARNERS=0"},
		{"ETCD_LISTEN_CLIENT_HTTP_URLS=https://127.0.0.1:1,http://127.0.0.1:2"}, {"ETCD_CLIENT_CRL_FILE=/nonexistent"}, {"ETCD_PEER_CRL_FILE=settings.go"},
		{"ETCD_CIPHER_SUITES=rot13"}, {"ETCD_CIPHER_SUITES=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"},
		{"ETCD_CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "ETCD_TLS_MIN_VERSION=TLS1.3"},
	} {
		name, _, _ := strings.Cut(env[0], "=")
		need.Error(t, RefuseSettings(env, true), name+" is refused")
	}
	need.NoError(t, RefuseSettings([]string{
		"ETCD_SERVICE_HOST=10.0.0.1", "ETCD_PORT=tcp://10.0.0.1:2379", "ETCD_PORT_2379_TCP=x", "ETCD_WAL_DIR=", "ETCD_NAME=a", "ETCD_FORCE_NEW_CLUSTER=true",
		"ETCD_MAX_CONCURRENT_STREAMS=0", "ETCD_LISTEN_CLIENT_HTTP_URLS=https://127.0.0.1:1", "ETCD_CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
	}, true))
	need.NoError(t, RefuseSettings([]string{"ETCD_LISTEN_CLIENT_HTTP_URLS=http://127.0.0.1:1", "ETCD_PEER_CERT_ALLOWED_CN=a"}, false))
}

func TestAQuietLogLevelHidesNoReason(t *testing.T) {
	t.Parallel()
	nodes := newCluster(t, BuiltIn(), 2)
	n, id := nodes[1], nodes[1].serving().ID
	n.stop()
	n.Env = append(n.Env, "ETCD_LOG_LEVEL=fatal")
	n.start()
	n.serving()
	accepted(t, func(ctx context.Context) error { return nodes[0].Remove(ctx, id) })
	n.wantEnd(model.FaultRemoved, "removed")
}
