// Package doctor finds what is wrong with a node's set-up. It changes nothing:
// it times the disk on a file without a name, and its writes to a store cannot succeed.
package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
	"etcd-manager/internal/socket"
	"etcd-manager/internal/text"
	"etcd-manager/volumes"
)

// remoteLimit bounds each question to a cloud or a store.
const remoteLimit = 15 * time.Second

// Result is how a check came out.
type Result string

// The results of a check.
const (
	OK      Result = "ok"
	Warn    Result = "warn"
	Fail    Result = "fail"
	Skipped Result = "skip"
)

// Finding is the outcome of one check. Every warning and failure has a Fix.
type Finding struct {
	Cluster string `json:"cluster"`
	Check   string `json:"check"`
	Result  Result `json:"result"`
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"`
}

// exam is the checks of one cluster. Later ones use what earlier ones learned.
type exam struct {
	daemon   config.Daemon
	cluster  config.Cluster
	findings []Finding

	running   bool              // This node's daemon answers.
	status    model.Status      // What it says.
	report    *model.Report     // What it says of its member, or nil.
	alarms    []model.AlarmKind // Those that were reported.
	authority *pki.Authority    // Nil if the CAs are unusable.
	address   netip.Addr
	volume    *volumes.Volume // The one attached here.
	dataDir   string          // Empty while the member has no place on this node that it may use.
	holdings  []volumes.Holding
	spec      model.Spec
}

// Examine checks every cluster of a daemon's settings.
func Examine(ctx context.Context, d config.Daemon) (findings []Finding) {
	statuses, _ := socket.Statuses(ctx, d.StateDir) // No check needs the daemon.
	exams := make([]exam, len(d.Clusters))
	var all sync.WaitGroup
	for i, c := range d.Clusters {
		e := &exams[i]
		*e = exam{daemon: d.For(c), cluster: c, dataDir: c.DataDir}
		if j := slices.IndexFunc(statuses, func(s model.Status) bool { return s.Cluster == c.Name }); j >= 0 {
			e.status, e.running = statuses[j], statuses[j].ReportedBy != ""
		}
		all.Go(func() { e.run(ctx) })
	}
	all.Wait()
	for i := range exams {
		exams[i].checkDisk() // One at a time, as they may share a disk.
		findings = append(findings, exams[i].findings...)
	}
	return findings
}

func (e *exam) run(ctx context.Context) {
	for _, note := range e.daemon.IdleVariables {
		e.add(Warn, "variables", note, "correct or remove the variable")
	}
	e.checkPermissions()
	e.checkCAs()
	e.checkProvider(ctx)
	e.checkAddress()
	e.checkExposure()
	e.checkPorts()
	e.checkMetricsPort()
	e.checkDir()
	e.checkMember(ctx)
	e.checkPeers(ctx)
	e.checkHooks()
	e.checkStore(ctx)
	e.checkIncludes()
	e.checkCopies(ctx)
	e.checkEtcd(ctx)
}

// started reports whether this node's daemon answers, even if it still waits for a volume.
func (e *exam) started() bool { return e.running || e.status.Current.Step != "" }

func (e *exam) add(result Result, check, detail, fix string) {
	e.findings = append(e.findings, Finding{e.cluster.Name, check, result, detail, fix})
}

func (e *exam) ok(check, format string, args ...any) {
	e.add(OK, check, fmt.Sprintf(format, args...), "")
}

// Count says how many findings have a result.
func Count(findings []Finding, result Result) (n int) {
	for _, f := range findings {
		if f.Result == result {
			n++
		}
	}
	return n
}

// Render writes the findings for a person.
func Render(findings []Finding) string {
	var out strings.Builder
	w := text.Table(&out)
	for i, f := range findings {
		if i == 0 || f.Cluster != findings[i-1].Cluster {
			fmt.Fprintf(w, "%sCluster %s\n", strings.Repeat("\n", min(i, 1)), f.Cluster)
		}
		result := string(f.Result)
		if f.Fix != "" {
			result = strings.ToUpper(result)
		}
		fmt.Fprintf(w, "  %s\t%s\t%s\n", result, f.Check, text.Clean(f.Detail))
		if f.Fix != "" {
			fmt.Fprintf(w, "\t\tFix: %s\n", text.Clean(f.Fix))
		}
	}
	fmt.Fprintf(w, "\n%d passed, %d warned, %d failed, %d skipped\n", Count(findings, OK), Count(findings, Warn), Count(findings, Fail), Count(findings, Skipped))
	_ = w.Flush() // A Builder cannot fail.
	return out.String()
}

// within asks a cloud or a store, and gives up after remoteLimit.
func within[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, remoteLimit)
	defer cancel()
	return ask(ctx)
}
