package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
	"etcd-manager/internal/wait"
)

const (
	readStatus = "`etcd-manager status` says what the cluster needs"
	// startLimit is longer than a sound disk takes to appear and be mounted.
	startLimit = 5 * time.Second
)

// checkMember judges this node's member by what its daemon says, or else by its files.
func (e *exam) checkMember(ctx context.Context) {
	const check = "member"
	if !e.running {
		if e.started() {
			e.judgeWait(time.Now())
		}
		e.checkStoredAlarms()
		return
	}
	transport, err := e.caller()
	if err != nil {
		e.add(Skipped, check, err.Error(), "")
		return
	}
	defer transport.Close()
	report, err := e.ownReport(ctx, transport)
	if err != nil {
		e.add(Fail, check, "this node's daemon does not answer on the managers' port: "+err.Error(), "give doctor the daemon's settings, and restart the daemon if they have changed")
		return
	}
	e.report = &report
	e.judgeMember(report, time.Now())
}

// judgeWait tells a spare node or a start from a daemon that cannot use the place that it has.
func (e *exam) judgeWait(now time.Time) {
	result, current := Warn, e.status.Current
	if (e.cluster.Provider == "" || e.volume != nil) && now.Sub(current.Time) > startLimit {
		result = Fail
	}
	e.add(result, "member", "the daemon runs none yet: "+current.Reason, "mend what it names; the daemon keeps trying")
}

func (e *exam) ownReport(ctx context.Context, transport *peerapi.Transport) (model.Report, error) {
	address := e.address
	for _, m := range e.status.Members {
		if m.Name == e.status.ReportedBy && m.Address.IsValid() {
			address = m.Address
		}
	}
	ctx, cancel := context.WithTimeout(ctx, peerLimit)
	defer cancel()
	return peerapi.Call[struct{}, model.Report](ctx, transport, netip.AddrPortFrom(address, e.cluster.Port), "report", struct{}{})
}

func (e *exam) judgeMember(r model.Report, now time.Time) {
	const check = "member"
	switch p := r.Process; {
	case p.Refusal != "":
		e.add(Fail, check, "etcd refuses its manager, so backups and repairs have stopped", p.Refusal)
	case r.State.Fault != "":
		e.add(Fail, check, fmt.Sprintf("the data of %s is unusable (%s)", r.Name, r.State.Fault), "beside a quorum it is replaced with no command; else "+readStatus)
	case r.Etcd == nil && p.Error != "":
		e.add(Fail, check, "etcd failed: "+p.Error, "mend what it names; the daemon keeps trying")
	case r.Etcd == nil && p.Answered && p.ProbeError != "" && p.Working == "" && r.Busy == "":
		e.add(Fail, check, "etcd does not answer its manager: "+p.ProbeError, "read the daemon's log; "+readStatus)
	case e.status.Verdict == model.Down && e.status.Generation != "":
		e.add(Fail, check, "the cluster is down: "+e.status.Summary, readStatus)
	case e.status.Verdict != model.Healthy:
		e.add(Warn, check, fmt.Sprintf("the cluster is %s: %s", e.status.Verdict, e.status.Summary), readStatus)
	default:
		e.ok(check, "the cluster is healthy")
	}
	if r.Etcd != nil {
		e.judgeAlarms(r.Etcd.Alarms)
	}
	e.judgeQuota()
	e.judgeLatency()
	// What has expired in --pki-dir was reported with its fix. This is one that the daemon issues.
	if end := r.CertExpiry; !end.IsZero() && end.Before(now) && e.authority != nil && e.authority.Expiry().After(now) {
		e.add(Fail, "certificates", fmt.Sprintf("a certificate of %s expired at %s", r.Name, end.UTC().Format(time.RFC3339)), "the daemon cannot renew it, and `etcd-manager status` says why")
	}
}

// judgeAlarms reports each kind once, since every member knows of every alarm.
func (e *exam) judgeAlarms(alarms []model.AlarmKind) {
	for _, alarm := range alarms {
		if slices.Contains(e.alarms, alarm) {
			continue
		}
		e.alarms = append(e.alarms, alarm)
		fix := "with the daemons running, " + readStatus
		if alarm == model.AlarmNoSpace {
			fix = "running daemons make room themselves unless they are paused, or live data fills the quota; " + readStatus
		}
		e.add(Fail, "alarms", fmt.Sprintf("etcd has a %s alarm, and refuses writes", alarm), fix)
	}
}

// checkStoredAlarms finds those with which a stopped member would start.
func (e *exam) checkStoredAlarms() {
	if e.dataDir == "" {
		return
	}
	// Only a malformed pattern is an error, and the directory's own name is no part of it.
	files, _ := fs.Glob(os.DirFS(e.dataDir), "data/*/member/snap/db")
	if e.cluster.Kubeadm() {
		files, _ = fs.Glob(os.DirFS(e.dataDir), "member/snap/db")
	}
	for _, file := range files {
		file = filepath.Join(e.dataDir, file)
		switch alarms, err := storedAlarms(file); {
		case errors.Is(err, bolterrors.ErrTimeout):
			e.add(Fail, "member", "an etcd has "+file+" open", "stop it; if it is the daemon's, run doctor with its user and --state-dir")
		case err != nil:
			line, _, _ := strings.Cut(err.Error(), "\n")
			e.add(Fail, "member", "reading "+file+": "+line, "run as the daemon's user; if the file is damaged, the daemon replaces the member beside a healthy quorum")
		default:
			e.judgeAlarms(alarms)
		}
	}
}

func storedAlarms(file string) (alarms []model.AlarmKind, err error) {
	// bbolt maps the file, and panics or faults on a damaged one.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	err = wait.Contain(func() error {
		db, err := bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
		if err != nil {
			return err
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) error {
			bucket := tx.Bucket([]byte("alarm"))
			if bucket == nil {
				return nil
			}
			return bucket.ForEach(func(key, _ []byte) error {
				var a etcdserverpb.AlarmMember
				err := proto.Unmarshal(key, &a)
				alarms = append(alarms, model.AlarmKind(a.Alarm.String()))
				return err
			})
		})
	})
	return alarms, err
}
