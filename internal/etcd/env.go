package etcd

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/internal/model"
)

const (
	defaultQuota = 2 << 30
	experimental = "EXPERIMENTAL_"
	initialCheck = "InitialCorruptCheck"
	compactCheck = "CompactHashCheck"
)

// gates are etcd's feature gates, by name.
type gates map[string]string

// gateVariables names the 3.5 switch, less its EXPERIMENTAL_, of each gate that had one.
func gateVariables() map[string]string {
	return map[string]string{
		initialCheck:                   "INITIAL_CORRUPT_CHECK",
		compactCheck:                   "COMPACT_HASH_CHECK_ENABLED",
		"LeaseCheckpoint":              "ENABLE_LEASE_CHECKPOINT",
		"LeaseCheckpointPersist":       "ENABLE_LEASE_CHECKPOINT_PERSIST",
		"StopGRPCServiceOnDefrag":      "STOP_GRPC_SERVICE_ON_DEFRAG",
		"TxnModeWriteWithSharedBuffer": "TXN_MODE_WRITE_WITH_SHARED_BUFFER",
	}
}

// lacksGate reports a gate that only another minor version knows. etcd exits on those.
func lacksGate(v model.Version, gate string) bool {
	return v.Minor == 6 && slices.Contains([]string{"FastLeaseKeepAlive", "PriorityRequest"}, gate)
}

// wasExperimental reports a setting that has the EXPERIMENTAL_ prefix in 3.5 only.
func wasExperimental(key string) bool {
	return strings.Contains(key, "DISTRIBUTED_TRACING") || slices.Contains([]string{
		"BOOTSTRAP_DEFRAG_THRESHOLD_MEGABYTES", "COMPACT_HASH_CHECK_TIME", "COMPACTION_BATCH_LIMIT",
		"COMPACTION_SLEEP_INTERVAL", "CORRUPT_CHECK_TIME", "DOWNGRADE_CHECK_TIME", "MAX_LEARNERS", "MEMORY_MLOCK",
		"PEER_SKIP_CLIENT_SAN_VERIFICATION", "SNAPSHOT_CATCHUP_ENTRIES", "WARNING_APPLY_DURATION",
		"WARNING_UNARY_REQUEST_DURATION", "WATCH_PROGRESS_NOTIFY_INTERVAL",
	}, key)
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// given picks etcd's variables out of an environment. The last of a name wins.
func given(env []string) settings {
	s := settings{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if key, ok := strings.CutPrefix(name, "ETCD_"); ok && !strings.HasPrefix(key, "MANAGER_") {
			s[key] = strings.TrimSpace(value)
		}
	}
	maps.DeleteFunc(s, func(_, value string) bool { return value == "" })
	return s
}

// Quota is the database size at which an etcd started with env raises NOSPACE.
func Quota(env []string) int64 {
	n, err := strconv.ParseInt(given(env)["QUOTA_BACKEND_BYTES"], 0, 64)
	switch {
	case err != nil || n == 0:
		return defaultQuota
	case n < 0: // etcd reads this as no quota. Halved, so that callers can add to it.
		return math.MaxInt64 / 2
	}
	return n
}

// WithQuota returns env with another quota, unless bytes is zero.
func WithQuota(env []string, bytes int64) []string {
	if bytes == 0 {
		return env
	}
	return append(slices.Clip(env), "ETCD_QUOTA_BACKEND_BYTES="+strconv.FormatInt(bytes, 10))
}

// override adds the operator's variables under their newest names, so that one
// environment serves every minor version during an upgrade. Of two spellings
// the newer wins; etcd 3.6 would exit on seeing both.
func (s settings) override(g gates, env []string) {
	in := given(env)
	maps.DeleteFunc(in, func(key, _ string) bool { return reserved(key) })
	for gate, key := range gateVariables() {
		if value, ok := in[experimental+key]; ok {
			g[gate] = value
			delete(in, experimental+key)
		}
	}
	for pair := range strings.SplitSeq(in["FEATURE_GATES"], ",") {
		if gate, value, _ := strings.Cut(pair, "="); strings.TrimSpace(gate) != "" {
			g[strings.TrimSpace(gate)] = strings.TrimSpace(value)
		}
	}
	delete(in, "FEATURE_GATES")
	for key, value := range in {
		s[newestName(key)] = cmp.Or(in[newestName(key)], value)
	}
	if s.mutesWarnings() {
		s["LOG_LEVEL"] = "warn"
	}
}

// mutesWarnings reports a log level above warnings. Some of those say why etcd
// ends, so it prints them all the same, and we leave them out of our log.
func (s settings) mutesWarnings() bool {
	return slices.Contains([]string{"error", "dpanic", "panic", "fatal"}, strings.ToLower(s["LOG_LEVEL"]))
}

// render spells the settings as version v does, and adds what tunes Go's runtime.
func (s settings) render(g gates, v model.Version, env []string) []string {
	spelt := settings{}
	for key, value := range s {
		switch {
		case v.Minor == 5 && wasExperimental(key):
			spelt[experimental+key] = value
		case v.Minor > 5 && key == "V2_DEPRECATION" && value == "not-yet": // Only 3.5 accepts it.
		default:
			spelt[key] = value
		}
	}
	var pairs []string
	for _, gate := range slices.Sorted(maps.Keys(g)) {
		if key, ok := gateVariables()[gate]; ok && v.Minor == 5 {
			spelt[experimental+key] = g[gate]
		} else if v.Minor > 5 && !lacksGate(v, gate) {
			pairs = append(pairs, gate+"="+g[gate])
		}
	}
	spelt["FEATURE_GATES"] = strings.Join(pairs, ",")

	var out []string
	for _, key := range slices.Sorted(maps.Keys(spelt)) {
		if spelt[key] != "" {
			out = append(out, "ETCD_"+key+"="+spelt[key])
		}
	}
	for _, entry := range env {
		if name, _, _ := strings.Cut(entry, "="); tunesRuntime(name) {
			out = append(out, entry)
		}
	}
	return out
}

func tunesRuntime(variable string) bool {
	return slices.Contains([]string{"GOMAXPROCS", "GOGC", "GOMEMLIMIT", "TZ"}, variable)
}

// CipherSuites names those to which env limits etcd, and none if it sets no limit.
func CipherSuites(env []string) []string {
	return strings.FieldsFunc(given(env)["CIPHER_SUITES"], func(r rune) bool { return r == ',' })
}
