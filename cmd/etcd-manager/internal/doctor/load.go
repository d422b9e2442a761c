package doctor

import (
	"fmt"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// farPeer is half of etcd's heartbeat interval, which should be about one round trip.
const farPeer = 50 * time.Millisecond

// judgeQuota goes by the daemon's status.
func (e *exam) judgeQuota() {
	s := e.status.Space
	detail := fmt.Sprintf("live data takes %s of the quota of %s", text.Size(s.Live), text.Size(s.Quota))
	switch {
	case s.Quota == 0:
	case s.Live >= s.Quota/100*plan.CrowdedAbove:
		e.add(Warn, "quota", detail, readStatus)
	default:
		e.ok("quota", "%s", detail)
	}
}

// judgeLatency shows what each member's etcd has measured under its real load.
func (e *exam) judgeLatency() {
	const check = "latency"
	for _, m := range e.status.Members {
		if m.SyncSeconds == 0 {
			continue
		}
		switch detail := describeLatency(m); {
		case m.SlowDisk:
			e.add(Warn, check, detail, "give its volume more IOPS, or move away what else writes to it")
		case m.PeerSeconds > farPeer.Seconds():
			e.add(Warn, check, detail, "check the network, or raise ETCD_HEARTBEAT_INTERVAL and ETCD_ELECTION_TIMEOUT on every node")
		default:
			e.ok(check, "%s", detail)
		}
	}
}

func describeLatency(m model.MemberStatus) string {
	detail := fmt.Sprintf("the etcd of %s syncs its log in %.1fms", m.Name, m.SyncSeconds*1000)
	if m.PeerSeconds > 0 {
		detail += fmt.Sprintf(", and reaches its farthest peer in %.1fms", m.PeerSeconds*1000)
	}
	return detail
}
