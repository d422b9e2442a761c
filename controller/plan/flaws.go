package plan

import (
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// findFlaws records all that keeps a serving cluster from being healthy. The first
// goes into the summary, beside the count of healthy voters.
func (p *planner) findFlaws(s *model.Status) {
	p.etcdFlaws(s)
	p.storeFlaws(s)
	p.voterFlaws(s)
	p.workFlaws(s)
}

func (p *planner) etcdFlaws(s *model.Status) {
	for _, r := range p.Reports() {
		if r.Process.Refusal != "" {
			s.Degrade(model.FlawEtcdRefuses, fmt.Sprintf("the etcd of %s refuses its manager", r.Name))
		}
	}
	for _, alarm := range s.Alarms {
		code := model.FlawCorrupt
		if alarm == model.AlarmNoSpace {
			code = model.FlawNoSpace
		}
		s.Degrade(code, fmt.Sprintf("etcd has a %s alarm%s", alarm, after("; ", p.crowding())))
	}
	if p.crowded() {
		s.Degrade(model.FlawNearQuota, p.crowding())
	}
	for _, m := range p.cluster.Learners {
		s.Degrade(model.FlawJoining, fmt.Sprintf("%s is joining", m.Called()))
	}
	if slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return !m.CertExpiry.IsZero() && m.CertExpiry.Before(p.Now) }) {
		s.Degrade(model.FlawCertExpired, "a certificate has expired")
	}
}

func (p *planner) storeFlaws(s *model.Status) {
	switch {
	case p.ForeignStore():
		s.Degrade(model.FlawForeignStore, "the store belongs to another cluster")
	case p.Store.Error != "":
		s.Degrade(model.FlawStoreUnreadable, "the store cannot be read")
	case p.Store.SpecError != "":
		s.Degrade(model.FlawSpecUnreadable, "the spec cannot be read")
	case p.spec.MemberCount == 0:
		s.Degrade(model.FlawNoSpec, "there is no spec")
	}
	if s.Backup.Error != "" {
		s.Degrade(model.FlawBackupsFailing, "backups are failing")
	}
}

func (p *planner) voterFlaws(s *model.Status) {
	voters, wanted := len(p.cluster.Voters), p.spec.MemberCount
	if wanted > 0 && voters > wanted {
		s.Degrade(model.FlawTooManyVoters, fmt.Sprintf("the spec asks for %d", wanted))
	}
	for _, m := range p.cluster.Voters {
		switch {
		case m.Report == nil:
			s.Degrade(model.FlawUnreachable, fmt.Sprintf("%s does not answer", m.Called()))
		case m.Healthy:
		case m.Report.Busy != "":
			s.Degrade(model.FlawBusy, model.BusyWith(m.Called(), m.Report.Busy))
		default:
			s.Degrade(model.FlawUnhealthy, fmt.Sprintf("%s is not serving", m.Called()))
		}
	}
	if voters < wanted {
		s.Degrade(model.FlawTooFewVoters, fmt.Sprintf("%d more must join", wanted-voters))
	}
	for _, r := range p.Reports() {
		if p.outpaced(r) {
			s.Degrade(model.FlawSlowDisk, diskOf(r)+" is slow")
		}
	}
}

// workFlaws names the work that is under way, or held up.
func (p *planner) workFlaws(s *model.Status) {
	switch s.Current.Rule {
	case model.RuleHistory, model.RuleSteady, model.RuleFollow, model.RulePaused, model.RuleCommand, model.RuleSetAside:
	case model.RuleVersion:
		s.Degrade(model.FlawVersionChange, "the change of etcd's version is not finished")
	case model.RuleQuota:
		s.Degrade(model.FlawQuotaChange, "the change of the quota is not finished")
	case model.RuleTrust:
		s.Degrade(model.FlawCAChange, "not every member has loaded the changed CA bundle")
	case model.RuleDefrag:
		s.Degrade(model.FlawFragmented, "the database is due to be defragmented")
	case model.RuleRestore, model.RuleRecover, model.RuleReset:
		s.Degrade(model.FlawReplacingData, fmt.Sprintf("a %s request is not finished", s.Current.Rule))
	case model.RuleUpstream:
		s.Degrade(model.FlawKopsManager, "kOps' etcd-manager may still be in charge of a member")
	default:
		// Most other work mends a flaw that is named already.
		if len(s.Flaws) == 0 {
			s.Degrade(model.FlawUpkeep, "the managers are finishing a change")
		}
	}
}
