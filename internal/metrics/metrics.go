// Package metrics exports what the daemon does to Prometheus. A scrape reads
// memory only.
package metrics

import (
	"net/http"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"etcd-manager/internal/model"
)

// maxLabelValues bounds a label whatever its callers pass. The rest is "other".
const maxLabelValues = 128

// Registry is our own, since linking etcd fills the global one with its series.
type Registry struct {
	registry   *prometheus.Registry
	counters   map[string]*prometheus.CounterVec
	gauges     map[string]*prometheus.GaugeVec
	histograms map[string]*prometheus.HistogramVec
	statuses   *statusCollector
}

// New makes a registry with the process's own series.
func New(version string) *Registry {
	r := &Registry{
		registry:   prometheus.NewRegistry(),
		counters:   map[string]*prometheus.CounterVec{},
		gauges:     map[string]*prometheus.GaugeVec{},
		histograms: map[string]*prometheus.HistogramVec{},
		statuses:   newStatusCollector(),
	}
	r.registry.MustRegister(r.statuses, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	register := promauto.With(r.registry)
	for _, s := range eventSeries() {
		switch s.Type {
		case counter:
			r.counters[s.Name] = register.NewCounterVec(prometheus.CounterOpts{Name: s.Name, Help: s.Help}, s.Labels)
		case gauge:
			r.gauges[s.Name] = register.NewGaugeVec(prometheus.GaugeOpts{Name: s.Name, Help: s.Help}, s.Labels)
		case histogram:
			buckets := []float64{0.5, 1, 2.5, 5, 10, 30, 60, 120, 300}
			r.histograms[s.Name] = register.NewHistogramVec(prometheus.HistogramOpts{Name: s.Name, Help: s.Help, Buckets: buckets}, s.Labels)
		}
	}
	r.gauges[buildInfo].WithLabelValues(version, runtime.Version()).Set(1)
	return r
}

// Handler serves the series. Its port is open to all, so scrapes are limited.
func (r *Registry) Handler() http.Handler {
	return promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8, Timeout: 10 * time.Second})
}

// Cluster records one cluster's events. It is safe for concurrent use.
type Cluster struct {
	r    *Registry
	name string

	mu   sync.Mutex
	seen map[string]bool // Label values in use.
}

// Cluster starts a cluster's series at zero, so that a rate sees the first
// event. Status is called at each scrape, and must answer from memory.
func (r *Registry) Cluster(name string, status func() model.Status) *Cluster {
	c := &Cluster{r: r, name: name, seen: map[string]bool{}}
	r.statuses.add(name, status)
	r.histograms[attachDuration].WithLabelValues(name)
	for _, series := range []string{cloudErrors, cloudThrottled, etcdRestarts, leaderChanges, stepFailures, waits} {
		c.counter(series)
	}
	for _, result := range []model.CallResult{model.CallOK, model.CallError} {
		c.counter(attachAttempts, string(result))
	}
	for _, op := range []string{"snapshot", "log", "prune", "verify", "check"} {
		c.counter(backupRuns, op)
		c.counter(backupFailures, op)
	}
	c.Hook("heartbeat")
	c.Hook("notify")
	c.counter(cloudCalls, other, string(model.CallOK))
	c.counter(steps, other, other)
	c.Volumes(0, false, false)
	c.Peers(0, 0, 0)
	c.StoreUp(false)
	return c
}

const other = "other"

func (c *Cluster) counter(series string, labels ...string) prometheus.Counter {
	return c.r.counters[series].WithLabelValues(append([]string{c.name}, labels...)...)
}

func (c *Cluster) set(series string, value float64) {
	c.r.gauges[series].WithLabelValues(c.name).Set(value)
}

func (c *Cluster) bounded(value string) string {
	value = strings.ToValidUTF8(value, "")
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.seen[value] && len(c.seen) >= maxLabelValues {
		return other
	}
	c.seen[value] = true
	return value
}

// CloudCall counts one request. It is a model.CallObserver.
func (c *Cluster) CloudCall(op string, result model.CallResult) {
	c.counter(cloudCalls, c.bounded(op), string(result)).Inc()
	switch result {
	case model.CallError:
		c.counter(cloudErrors).Inc()
	case model.CallThrottled:
		c.counter(cloudThrottled).Inc()
	}
}

// Attach records one attempt to attach a volume.
func (c *Cluster) Attach(ok bool, took time.Duration) {
	result := model.CallError
	if ok {
		result = model.CallOK
	}
	c.counter(attachAttempts, string(result)).Inc()
	c.r.histograms[attachDuration].WithLabelValues(c.name).Observe(took.Seconds())
}

// Volumes records how far the claim has come.
func (c *Cluster) Volumes(matched int, attached, mounted bool) {
	c.set(volumesMatched, float64(matched))
	c.set(volumeAttached, bit(attached))
	c.set(volumeMounted, bit(mounted))
}

// Peers records the other managers; neither count includes this one.
func (c *Cluster) Peers(discovered, alive, health int) {
	c.set(peersDiscovered, float64(discovered))
	c.set(peersAlive, float64(alive))
	c.set(gossipHealth, float64(health))
}

// EtcdRestarted counts a start of etcd other than the first.
func (c *Cluster) EtcdRestarted() { c.counter(etcdRestarts).Inc() }

// LeaderChanged counts a leader other than the last one seen.
func (c *Cluster) LeaderChanged() { c.counter(leaderChanges).Inc() }

// Step counts a step that ended, or a wait that began.
func (c *Cluster) Step(kind model.StepKind, rule model.Rule, err error) {
	if kind == model.StepWait {
		c.counter(waits).Inc()
		return
	}
	c.counter(steps, c.bounded(string(kind)), c.bounded(string(rule))).Inc()
	if err != nil {
		c.counter(stepFailures).Inc()
	}
}

// Backup counts one snapshot, log, prune, verify or check operation.
func (c *Cluster) Backup(op string, err error) {
	op = c.bounded(op)
	c.counter(backupRuns, op).Inc()
	c.counter(backupFailures, op).Add(bit(err != nil))
}

// StoreUp records whether the last read of the store succeeded.
func (c *Cluster) StoreUp(up bool) { c.set(storeUp, bit(up)) }

func bit(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
