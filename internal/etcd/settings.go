package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/tlsutil"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// class says what becomes of a variable that an operator sets.
type class string

const (
	works   class = "works"   // etcd gets it.
	ours    class = "ours"    // etcd gets our value or none, and the log says so.
	refused class = "refused" // The daemon does not start.
)

const (
	// etcd cannot announce itself or add a member with a smaller request.
	minRequestBytes = 4096
	// A snapshot in flight must leave room on our connection for a probe.
	minStreams = 16
	maxCRL     = 64 << 20
)

// classes has every setting of etcd 3.5 to 3.7, under its newest name.
func classes() map[string]class {
	all := map[string]class{}
	for c, keys := range map[class]string{
		works: `AUTH_TOKEN AUTH_TOKEN_TTL AUTO_COMPACTION_MODE AUTO_COMPACTION_RETENTION BACKEND_BATCH_INTERVAL
			BACKEND_BATCH_LIMIT BACKEND_BBOLT_FREELIST_TYPE BCRYPT_COST BOOTSTRAP_DEFRAG_THRESHOLD_MEGABYTES CIPHER_SUITES
			CLIENT_CRL_FILE COMPACT_HASH_CHECK_TIME COMPACTION_BATCH_LIMIT COMPACTION_SLEEP_INTERVAL CORRUPT_CHECK_TIME CORS
			DISTRIBUTED_TRACING_ADDRESS DISTRIBUTED_TRACING_INSTANCE_ID DISTRIBUTED_TRACING_SAMPLING_RATE
			DISTRIBUTED_TRACING_SERVICE_NAME DOWNGRADE_CHECK_TIME ELECTION_TIMEOUT ENABLE_DISTRIBUTED_TRACING
			ENABLE_GRPC_GATEWAY ENABLE_PPROF ENABLE_V2 EXPERIMENTAL_COMPACT_HASH_CHECK_ENABLED
			EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT EXPERIMENTAL_ENABLE_LEASE_CHECKPOINT_PERSIST EXPERIMENTAL_ENABLE_V2V3
			EXPERIMENTAL_INITIAL_CORRUPT_CHECK EXPERIMENTAL_STOP_GRPC_SERVICE_ON_DEFRAG
			EXPERIMENTAL_TXN_MODE_WRITE_WITH_SHARED_BUFFER FEATURE_GATES GRPC_KEEPALIVE_INTERVAL GRPC_KEEPALIVE_MIN_TIME
			GRPC_KEEPALIVE_TIMEOUT HEARTBEAT_INTERVAL HOST_WHITELIST INITIAL_ELECTION_TICK_ADVANCE LISTEN_CLIENT_HTTP_URLS
			LISTEN_METRICS_URLS LOG_LEVEL MAX_CONCURRENT_STREAMS MAX_LEARNERS MAX_REQUEST_BYTES MAX_SNAPSHOTS MAX_TXN_OPS
			MAX_WALS MEMORY_MLOCK METRICS PEER_CRL_FILE PEER_SKIP_CLIENT_SAN_VERIFICATION PRE_VOTE QUOTA_BACKEND_BYTES
			RAFT_READ_TIMEOUT RAFT_WRITE_TIMEOUT SELF_SIGNED_CERT_VALIDITY SNAPSHOT_CATCHUP_ENTRIES SNAPSHOT_COUNT
			SOCKET_REUSE_ADDRESS SOCKET_REUSE_PORT TLS_MAX_VERSION TLS_MIN_VERSION UNSAFE_NO_FSYNC V2_DEPRECATION
			WARNING_APPLY_DURATION WARNING_UNARY_REQUEST_DURATION WATCH_PROGRESS_NOTIFY_INTERVAL`,
		ours: `NAME DATA_DIR CONFIG_FILE VERSION
			ADVERTISE_CLIENT_URLS INITIAL_ADVERTISE_PEER_URLS LISTEN_CLIENT_URLS LISTEN_PEER_URLS
			FORCE_NEW_CLUSTER INITIAL_CLUSTER INITIAL_CLUSTER_STATE INITIAL_CLUSTER_TOKEN STRICT_RECONFIG_CHECK
			DISCOVERY DISCOVERY_CACERT DISCOVERY_CERT DISCOVERY_DIAL_TIMEOUT DISCOVERY_ENDPOINTS DISCOVERY_FALLBACK
			DISCOVERY_INSECURE_SKIP_TLS_VERIFY DISCOVERY_INSECURE_TRANSPORT DISCOVERY_KEEPALIVE_TIME DISCOVERY_KEEPALIVE_TIMEOUT
			DISCOVERY_KEY DISCOVERY_PASSWORD DISCOVERY_PROXY DISCOVERY_REQUEST_TIMEOUT DISCOVERY_SRV DISCOVERY_SRV_NAME
			DISCOVERY_TOKEN DISCOVERY_USER
			PROXY PROXY_DIAL_TIMEOUT PROXY_FAILURE_WAIT PROXY_READ_TIMEOUT PROXY_REFRESH_INTERVAL PROXY_WRITE_TIMEOUT
			AUTO_TLS CERT_FILE CLIENT_CERT_AUTH CLIENT_CERT_FILE CLIENT_KEY_FILE KEY_FILE TRUSTED_CA_FILE
			PEER_AUTO_TLS PEER_CERT_FILE PEER_CLIENT_CERT_AUTH PEER_CLIENT_CERT_FILE PEER_CLIENT_KEY_FILE PEER_KEY_FILE
			PEER_TRUSTED_CA_FILE
			ENABLE_LOG_ROTATION LOG_FORMAT LOG_OUTPUTS LOG_ROTATION_CONFIG_JSON LOGGER`,
		refused: `WAL_DIR CLIENT_CERT_ALLOWED_HOSTNAME PEER_CERT_ALLOWED_CN PEER_CERT_ALLOWED_HOSTNAME`,
	} {
		for key := range strings.FieldsSeq(keys) {
			all[key] = c
		}
	}
	return all
}

// newestName drops the prefix that a setting has in 3.5 only.
func newestName(key string) string {
	if plain := strings.TrimPrefix(key, experimental); wasExperimental(plain) {
		return plain
	}
	return key
}

// reserved reports a variable that never reaches etcd. One that etcd does not
// know is passed on, unless it may hold a secret, which etcd would print.
func reserved(key string) bool {
	if c, known := classes()[newestName(key)]; known {
		return c != works
	}
	return containsAny(key, "PASS", "SECRET", "KEY", "TOKEN", "CREDENTIAL", "PROXY", "DISCOVERY")
}

// CheckEnv names the ETCD_* variables in env that never reach etcd.
func CheckEnv(env []string) (ignored []string) {
	for _, key := range slices.Sorted(maps.Keys(given(env))) {
		if reserved(key) {
			ignored = append(ignored, "ETCD_"+key)
		}
	}
	return ignored
}

// RefuseSettings names each ETCD_* variable in env under which a member cannot be
// kept safely, with its fix. Secure says that etcd uses TLS. It changes nothing.
func RefuseSettings(env []string, secure bool) error {
	var all []error
	in := given(env)
	for _, key := range slices.Sorted(maps.Keys(in)) {
		if err := in.objection(key, secure); err != nil {
			all = append(all, fmt.Errorf("ETCD_%s is refused: %w", key, err))
		}
	}
	return errors.Join(all...)
}

func (s settings) objection(name string, secure bool) error {
	key, value := newestName(name), s[name]
	// What is no number is left to etcd, which names it.
	number, err := strconv.ParseInt(value, 0, 64)
	below := func(least int64) bool { return err == nil && number < least }
	switch {
	case key == "WAL_DIR":
		return errors.New("a member's write-ahead log must lie with its database, since the two are moved and replaced as one; " +
			"if that directory holds *.wal files, stop etcd and move them to data/<token>/member/wal in the member's directory; then unset the variable")
	case classes()[key] == refused && secure:
		return errors.New("etcd would turn away the managers, whose certificates name neither a host nor a member; " +
			"unset it, and limit access by giving this cluster CAs of its own")
	case key == "MAX_REQUEST_BYTES" && below(minRequestBytes):
		return fmt.Errorf("etcd could not change its members; set at least %d", minRequestBytes)
	case key == "MAX_CONCURRENT_STREAMS" && below(minStreams) && number != 0:
		return fmt.Errorf("a backup would keep the manager from asking etcd how it is; set at least %d", minStreams)
	case key == "MAX_LEARNERS" && below(1):
		return errors.New("members join as learners, so none could be replaced; set at least 1")
	case key == "LISTEN_CLIENT_HTTP_URLS" && secure && containsAny(strings.ToLower(value), "http:", "unix:"):
		return errors.New("etcd would serve its keys there without asking for a certificate; use https")
	case (key == "CLIENT_CRL_FILE" || key == "PEER_CRL_FILE") && secure:
		return checkCRL(value, model.Version{})
	case key == "CIPHER_SUITES" && s["TLS_MIN_VERSION"] == "TLS1.3":
		return errors.New("TLS 1.3 has no choice of suites, so etcd exits; unset it, or ETCD_TLS_MIN_VERSION")
	case key == "CIPHER_SUITES" && secure:
		return checkSuites(strings.Split(value, ","))
	}
	return nil
}

func checkSuites(names []string) error {
	ids, err := tlsutil.GetCipherSuites(names)
	if err != nil {
		return fmt.Errorf("%w; use the names of Go's crypto/tls, with commas and no spaces", err)
	}
	rsa, ecdsa := tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
	if !slices.Contains(ids, rsa) && !slices.Contains(ids, ecdsa) {
		return fmt.Errorf("etcd exits without a suite that HTTP/2 requires; add %s or %s", tls.CipherSuiteName(ecdsa), tls.CipherSuiteName(rsa))
	}
	return nil
}

// CheckCRLs says why the member's etcd cannot read a revocation list that it was given.
func (c Config) CheckCRLs() error {
	in := given(c.Env)
	for _, key := range []string{"CLIENT_CRL_FILE", "PEER_CRL_FILE"} {
		if path := in[key]; path != "" && c.ClientTLS != nil {
			if err := checkCRL(path, c.Binary.Actual); err != nil {
				return fmt.Errorf("ETCD_%s: %w", key, err)
			}
		}
	}
	return nil
}

// checkCRL reads a revocation list. etcd does so at each handshake, and turns
// everyone away while it cannot. A zero version stands for any.
func checkCRL(path string, v model.Version) error {
	data, err := fsutil.ReadFile(path, maxCRL)
	if block, _ := pem.Decode(data); block != nil && v.Minor > 5 {
		err = fmt.Errorf("%s is PEM, and etcd %s reads only DER, which `openssl crl -outform DER` writes", path, v.Series())
	} else if block != nil {
		data = block.Bytes
	}
	if err == nil {
		_, err = x509.ParseCRL(data) //nolint:staticcheck // Only this parser takes the lists of version 1, as etcd 3.5 does.
	}
	if err != nil {
		return fmt.Errorf("etcd turns everyone away while it cannot read this revocation list (%w); mend the file, or unset the variable", err)
	}
	return nil
}
