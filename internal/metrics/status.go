package metrics

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// sample is one value, with the labels that follow the cluster's.
type sample struct {
	value  float64
	labels []string
}

// statusGauge is a series that is read from a cluster's status at each scrape.
type statusGauge struct {
	Series
	read func(model.Status) []sample
}

func statusGauges() []statusGauge {
	plain := func(name, help string, read func(model.Status) float64) statusGauge {
		return statusGauge{Series{prefix + name, gauge, perCluster(), help}, func(s model.Status) []sample { return []sample{{value: read(s)}} }}
	}
	members := func(name, help string, match func(model.MemberStatus) bool) statusGauge {
		return plain(name, help, func(s model.Status) (n float64) {
			for _, m := range s.Members {
				n += bit(match(m))
			}
			return n
		})
	}
	// A series about a time is absent while that time is not known.
	known := func(name, help string, value func(time.Time) float64, read func(model.Status) time.Time) statusGauge {
		return statusGauge{Series{prefix + name, gauge, perCluster(), help}, func(s model.Status) []sample {
			if t := read(s); !t.IsZero() {
				return []sample{{value: value(t)}}
			}
			return nil
		}}
	}
	// A series about the database is absent while no quorum tells of it.
	space := func(name, help string, read func(model.Space) float64) statusGauge {
		return statusGauge{Series{prefix + name, gauge, perCluster(), help + "; absent without a quorum."}, func(s model.Status) []sample {
			if s.Space.Quota == 0 {
				return nil
			}
			return []sample{{value: read(s.Space)}}
		}}
	}
	return []statusGauge{
		{Series{prefix + "controller_verdict", gauge, perCluster("verdict"), "1 for this manager's verdict on the cluster: healthy, degraded or down."}, verdicts},
		{Series{prefix + "controller_current_step_seconds", gauge, perCluster("step", "rule"), "How long the present step or wait has lasted, with the rule that chose it."}, currentStep},
		plain("controller_paused", "1 while automatic steps are paused.", func(s model.Status) float64 { return bit(s.Paused) }),
		plain("controller_warnings", "Warnings that the status command shows.", func(s model.Status) float64 { return float64(len(s.Warnings)) }),

		plain("etcd_members_wanted", "Member count of the spec; 0 while it is not known.", func(s model.Status) float64 { return float64(s.Spec.MemberCount) }),
		members("etcd_voters", "Members that vote.", func(m model.MemberStatus) bool { return m.Role.Votes() }),
		members("etcd_healthy_voters", "Voters that are healthy.", func(m model.MemberStatus) bool { return m.Role.Votes() && m.Healthy }),
		members("etcd_learners", "Members that are catching up as learners.", func(m model.MemberStatus) bool { return m.Role == model.RoleLearner }),
		plain("etcd_healthy", "1 if this node's member fills its role.", func(s model.Status) float64 { return bit(self(s).Healthy) }),
		plain("etcd_is_leader", "1 if this node's member is the Raft leader.", func(s model.Status) float64 { return bit(self(s).Role == model.RoleLeader) }),
		plain("etcd_db_size_bytes", "Size of this node's database.", func(s model.Status) float64 { return float64(self(s).DBSize) }),
		space("etcd_db_live_bytes", "Live data: the keys, and the history that is not compacted yet", func(s model.Space) float64 { return float64(s.Live) }),
		space("etcd_db_quota_bytes", "The lowest quota with which a voter runs", func(s model.Space) float64 { return float64(s.Quota) }),
		space("etcd_db_growth_bytes_per_second", "Growth of the live data over the last hour", func(s model.Space) float64 { return float64(s.Growth) / 3600 }),
		space("etcd_db_time_left_seconds", "Time until live data reaches the quota at that growth, or +Inf", timeLeft),
		{Series{prefix + "etcd_alarm", gauge, perCluster("alarm"), "1 while etcd has the alarm: NOSPACE or CORRUPT."}, alarms},
		plain("etcd_sync_seconds", "Mean time that this node's etcd took to sync its log, when it last wrote; 0 if not known.", func(s model.Status) float64 { return self(s).SyncSeconds }),
		plain("etcd_slow_disk", "1 while this node's disk is steadily slow, beside its peers' or by any measure.", func(s model.Status) float64 { return bit(self(s).SlowDisk) }),
		plain("etcd_peer_round_trip_seconds", "Round trip from this node's etcd to its farthest peer; 0 if not known.", func(s model.Status) float64 { return self(s).PeerSeconds }),
		plain("etcd_lag_entries", "Raft entries by which this node's member trails the leader.", func(s model.Status) float64 { return float64(self(s).Lag) }),

		plain("backup_last_success_timestamp_seconds", "When the newest snapshot was taken; 0 if none is known.", func(s model.Status) float64 { return unix(s.Backup.Taken) }),
		known("backup_age_seconds", "Age of the newest snapshot; absent if none is known.", since, func(s model.Status) time.Time { return s.Backup.Taken }),
		plain("backup_size_bytes", "Stored size of the newest snapshot.", func(s model.Status) float64 { return float64(s.Backup.Size) }),
		plain("backup_failing", "1 while snapshots, the change log, retention or the restore drill fail.", func(s model.Status) float64 { return bit(s.Backup.Error != "") }),
		plain("backup_change_log_lag_seconds", "Age of the oldest change that the store lacks; 0 if it has all.", func(s model.Status) float64 { return since(s.Backup.LogPendingSince) }),
		plain("backup_restorable_from_timestamp_seconds", "Start of the unbroken span that can be restored; 0 if none is known.", func(s model.Status) float64 { return unix(s.Backup.From) }),
		plain("backup_restorable_to_timestamp_seconds", "End of that span; 0 if none is known.", func(s model.Status) float64 { return unix(s.Backup.To) }),
		plain("backup_last_verified_timestamp_seconds", "When a restore drill last passed; 0 if none is known.", func(s model.Status) float64 { return unix(s.Backup.Verified) }),
		plain("backup_damaged_files", "Snapshots and log segments that a check has marked as damaged.", func(s model.Status) float64 { return float64(s.Backup.Damaged) }),
		plain("backup_undecodable_objects", "Objects that the last drill could not decode.", func(s model.Status) float64 { return float64(s.Backup.Undecodable) }),
		copyGauge("backup_copy_lag_seconds", "Age of the oldest write to the store that a --backup-copy may lack, its backlog aside; 0 if it has all.", func(c model.CopyStatus) float64 { return since(c.BehindSince) }),
		copyGauge("backup_copy_backlog", "Older backups and segments that are still to be copied there.", func(c model.CopyStatus) float64 { return float64(c.Backlog) }),
		copyGauge("backup_copy_failing", "1 while a copy fails, is refused, or is kept by no manager.", func(c model.CopyStatus) float64 { return bit(c.Error != "") }),

		known("certificate_expiry_timestamp_seconds", "When the first of this node's certificates, its signing CAs and init-pki's client.crt expires; absent without TLS.", unix, func(s model.Status) time.Time { return self(s).CertExpiry }),
	}
}

func copyGauge(name, help string, read func(model.CopyStatus) float64) statusGauge {
	return statusGauge{Series{prefix + name, gauge, perCluster("copy"), help}, func(s model.Status) (samples []sample) {
		for _, c := range s.Backup.Copies {
			samples = append(samples, sample{read(c), []string{c.Store}})
		}
		return samples
	}}
}

func verdicts(s model.Status) (samples []sample) {
	for _, v := range []model.Verdict{model.Healthy, model.Degraded, model.Down} {
		samples = append(samples, sample{bit(s.Verdict == v), []string{string(v)}})
	}
	return samples
}

func alarms(s model.Status) (samples []sample) {
	for _, a := range []model.AlarmKind{model.AlarmNoSpace, model.AlarmCorrupt} {
		samples = append(samples, sample{bit(slices.Contains(s.Alarms, a)), []string{string(a)}})
	}
	return samples
}

func timeLeft(s model.Space) float64 {
	if s.SecondsLeft == nil {
		return math.Inf(1)
	}
	return float64(*s.SecondsLeft)
}

func currentStep(s model.Status) []sample {
	return []sample{{since(s.Current.Time), []string{string(s.Current.Step), string(s.Current.Rule)}}}
}

func self(s model.Status) model.MemberStatus {
	for _, m := range s.Members {
		if m.Name == s.ReportedBy {
			return m
		}
	}
	return model.MemberStatus{}
}

func unix(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.UnixMilli()) / 1000
}

func since(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return max(time.Since(t).Seconds(), 0)
}

type statusCollector struct {
	gauges []statusGauge
	descs  []*prometheus.Desc

	mu       sync.Mutex
	clusters map[string]func() model.Status
}

func newStatusCollector() *statusCollector {
	c := &statusCollector{gauges: statusGauges(), clusters: map[string]func() model.Status{}}
	for _, g := range c.gauges {
		c.descs = append(c.descs, prometheus.NewDesc(g.Name, g.Help, g.Labels, nil))
	}
	return c
}

func (c *statusCollector) add(name string, status func() model.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clusters[name] = status
}

func (c *statusCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *statusCollector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	clusters := maps.Clone(c.clusters)
	c.mu.Unlock()
	for name, read := range clusters {
		// One cluster's fault must not cost the scrape of the others.
		wait.LogPanic(context.Background(), func() { c.collect(out, name, read()) })
	}
}

func (c *statusCollector) collect(out chan<- prometheus.Metric, cluster string, status model.Status) {
	for i, g := range c.gauges {
		for _, s := range g.read(status) {
			metric, err := prometheus.NewConstMetric(c.descs[i], prometheus.GaugeValue, s.value, append([]string{cluster}, s.labels...)...)
			if err != nil {
				metric = prometheus.NewInvalidMetric(c.descs[i], err)
			}
			out <- metric
		}
	}
}
