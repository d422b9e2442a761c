package metrics

// Series describes one metric. The reference is generated from these.
type Series struct {
	Name   string
	Type   string // "counter", "gauge" or "histogram".
	Labels []string
	Help   string
}

const prefix = "etcd_manager_"

// The series that events feed. Those read from a status are in status.go.
const (
	buildInfo       = prefix + "build_info"
	attachAttempts  = prefix + "volume_attach_attempts_total"
	attachDuration  = prefix + "volume_attach_duration_seconds"
	volumesMatched  = prefix + "volume_matched"
	volumeAttached  = prefix + "volume_attached"
	volumeMounted   = prefix + "volume_mounted"
	peersDiscovered = prefix + "peer_discovered"
	peersAlive      = prefix + "peer_alive"
	gossipHealth    = prefix + "gossip_health_score"
	cloudCalls      = prefix + "cloud_calls_total"
	cloudErrors     = prefix + "cloud_errors_total"
	cloudThrottled  = prefix + "cloud_throttled_total"
	etcdRestarts    = prefix + "etcd_restarts_total"
	leaderChanges   = prefix + "etcd_leader_changes_total"
	steps           = prefix + "controller_steps_total"
	stepFailures    = prefix + "controller_step_failures_total"
	waits           = prefix + "controller_waits_total"
	backupRuns      = prefix + "backup_operations_total"
	backupFailures  = prefix + "backup_failures_total"
	storeUp         = prefix + "backup_store_up"
)

const (
	counter   = "counter"
	gauge     = "gauge"
	histogram = "histogram"
)

func perCluster(labels ...string) []string { return append([]string{"cluster"}, labels...) }

func eventSeries() []Series {
	return []Series{
		{buildInfo, gauge, []string{"version", "goversion"}, "Always 1, labelled with this build."},
		{attachAttempts, counter, perCluster("result"), "Attempts to attach a volume, by result: ok or error."},
		{attachDuration, histogram, perCluster(), "How long attempts to attach a volume took."},
		{volumesMatched, gauge, perCluster(), "Volumes whose tags let this node take them."},
		{volumeAttached, gauge, perCluster(), "1 if this node holds its volume, or needs none."},
		{volumeMounted, gauge, perCluster(), "1 if the member's data directory is ready for use."},
		{peersDiscovered, gauge, perCluster(), "Other managers whose address is known."},
		{peersAlive, gauge, perCluster(), "Other managers that are alive."},
		{gossipHealth, gauge, perCluster(), "memberlist's health score: 0 is best, and more means that this node misses probes."},
		{cloudCalls, counter, perCluster("operation", "result"), "Requests to the cloud API, by operation and result: ok, error or throttled."},
		{cloudErrors, counter, perCluster(), "Requests to the cloud API that failed, throttled ones aside."},
		{cloudThrottled, counter, perCluster(), "Requests that the cloud API throttled."},
		{etcdRestarts, counter, perCluster(), "Times that this node's etcd was started again."},
		{leaderChanges, counter, perCluster(), "Changes of leader that this manager has seen."},
		{steps, counter, perCluster("step", "rule"), "Steps that this manager carried out, by kind and by the rule that chose them."},
		{stepFailures, counter, perCluster(), "Steps that failed."},
		{waits, counter, perCluster(), "Waits that this manager began."},
		{backupRuns, counter, perCluster("operation"), "Backup operations that this manager ran: snapshot, log, prune, verify or check."},
		{backupFailures, counter, perCluster("operation"), "Backup operations that failed: snapshot, log, prune, verify or check."},
		{hookCalls, counter, perCluster("hook"), "Calls of --heartbeat-url and --notify-url, by hook: heartbeat or notify. Each try counts."},
		{hookFailures, counter, perCluster("hook"), "Calls of a hook that failed."},
		{storeUp, gauge, perCluster(), "1 if the last read of the backup store succeeded."},
	}
}
