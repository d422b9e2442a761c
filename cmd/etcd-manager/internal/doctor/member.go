package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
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
	// What has expired in --pki-dir was reported with its fix. This is one that the daemon issues.
	if end := r.CertExpiry; !end.IsZero() && end.Before(now) && e.authority != nil && e.authority.Expiry().After(now) {
		e.add(Fail, "certificates", fmt.Sprintf("a certificate of %s expired at %s", r.Name, end.UTC().Format(time.RFC3339)), "the daemon cannot renew it, and `etcd-manager status` says why")
	}
}
