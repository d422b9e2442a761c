package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// Observation is everything that one decision rests on.
type Observation struct {
	Now time.Time `json:"now"`
	// Nonce is random, and becomes the token if a generation is proposed.
	Nonce model.Token  `json:"nonce"`
	Self  model.Report `json:"self"`
	// Peers are the managers that answered, after Self was taken, in name order.
	Peers  []model.Report `json:"peers,omitempty"`
	Store  StoreView      `json:"store"`
	Census Census         `json:"census"`
	Policy Policy         `json:"policy"`

	// Alive lists members whose manager is silent and whose etcd answers.
	Alive []model.MemberID `json:"alive,omitempty"`
	// Away is how long each member's manager has been silent, with its etcd
	// silent too; Unmanaged how long with its etcd alive; and Stalled how long
	// each learner has made no progress.
	Away      map[model.MemberID]time.Duration `json:"away,omitempty"`
	Unmanaged map[model.MemberID]time.Duration `json:"unmanaged,omitempty"`
	Stalled   map[model.MemberID]time.Duration `json:"stalled,omitempty"`
	// Ailing is how long each voter has not been healthy, for whatever reason.
	Ailing map[model.MemberID]time.Duration `json:"ailing,omitempty"`
	// Leaderless is how long no quorum has been in sight.
	Leaderless time.Duration `json:"leaderless,omitempty"`
	Refusal    Refusal       `json:"refusal,omitzero"`
	Full       Full          `json:"full,omitzero"`
	// Resting holds the error of each rule whose last step failed a moment ago.
	// Other rules go first meanwhile.
	Resting map[model.Rule]string `json:"resting,omitempty"`
}

// Refusal is for how long the own etcd, as the leader of healthy voters, has refused
// changes of membership for want of health.
type Refusal struct {
	For time.Duration `json:"for"`
	// HandedOver means that it has already given up leadership once for that.
	HandedOver bool `json:"handedOver,omitempty"`
}

// Full is for how long the NOSPACE alarm has been on. LogStalled is the part of that since
// the change log last advanced.
type Full struct {
	For        time.Duration `json:"for"`
	LogStalled time.Duration `json:"logStalled"`
}

// Census is what discovery knows of the members.
type Census struct {
	// Complete is false while a provider's listing has failed or is partial.
	Complete  bool         `json:"complete"`
	OnMachine []model.Name `json:"onMachine,omitempty"`
	// Deleted are members whose volume the provider says is gone.
	Deleted []model.Name `json:"deleted,omitempty"`
	// Endpoints counts the managers listed without a provider, self included.
	Endpoints int `json:"endpoints,omitempty"`
}

// Policy is the part of the configuration that decisions depend on.
type Policy struct {
	Cluster           string        `json:"cluster"`
	SetAsideRetention time.Duration `json:"setAsideRetention"`
	AutoRecover       bool          `json:"autoRecover,omitempty"`
	ReplaceAfter      time.Duration `json:"replaceAfter"`
	InitialSpec       model.Spec    `json:"initialSpec,omitzero"`
	// Static means that the spec comes from --static-config, and that creation
	// needs the operator's order.
	Static bool `json:"static,omitempty"`
	// Kubeadm means that kubeadm created the cluster. InitialSpec then has only its manifest's etcd version.
	Kubeadm bool `json:"kubeadm,omitempty"`
}

// Token is the newest generation that this member knows.
func (o *Observation) Token() model.Token { return o.Self.State.Known.Token() }

// StoreUsable reports whether the store was just read, and is this cluster's.
func (o *Observation) StoreUsable() bool { return o.Store.Known && !o.ForeignStore() }

// SpecFresh reports whether the spec is current, and not merely remembered.
func (o *Observation) SpecFresh() bool {
	return (o.Policy.Static || o.StoreUsable()) && o.Store.Spec.MemberCount > 0
}

// Spec is the current spec, or else the last one known.
func (o *Observation) Spec() model.Spec {
	if o.SpecFresh() {
		return o.Store.Spec
	}
	return o.Self.State.Spec
}

// Reports returns every report, this member's too, in name order.
func (o *Observation) Reports() []*model.Report {
	all := make([]*model.Report, 0, len(o.Peers)+1)
	for i := range o.Peers {
		all = append(all, &o.Peers[i])
	}
	all = append(all, &o.Self)
	slices.SortFunc(all, func(a, b *model.Report) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Report returns the named member's report, or nil if it did not answer.
func (o *Observation) Report(name model.Name) *model.Report {
	if name == o.Self.Name {
		return &o.Self
	}
	for i := range o.Peers {
		if o.Peers[i].Name == name {
			return &o.Peers[i]
		}
	}
	return nil
}

// Witness returns the report with the best view of this generation's quorum: the
// leader's if it answered. It is nil if no member that answered is part of one.
func (o *Observation) Witness() (best *model.Report) {
	for _, r := range o.Reports() {
		if !r.Serves(o.Token()) {
			continue
		}
		if best == nil || r.Etcd.Term > best.Etcd.Term || r.Etcd.Term == best.Etcd.Term && r.Etcd.IsLeader() {
			best = r
		}
	}
	return best
}

// Evidence says why the cluster has existed before, or may have. Any one sign
// forbids creating an empty one. It is empty only if all were ruled out.
func (o *Observation) Evidence() string {
	for _, r := range o.Reports() {
		if r.HasData || r.SetAside || r.State.Membership != nil {
			return fmt.Sprintf("%s holds etcd data", r.Name)
		}
		if token := r.State.Known.Token(); token != "" {
			return "a member remembers an earlier cluster"
		}
	}
	switch s := o.Store; {
	case !s.Known || !s.Surveyed:
		return "the store has not been read"
	case s.Backups.Newest != "":
		return "the store holds backups"
	case s.Latest != nil:
		return "the store has the record of an earlier cluster"
	case s.Created:
		return "the store has the marker control/etcd-cluster-created"
	}
	return ""
}

// Roster is the newest list of this generation's voters that anyone knows.
func (o *Observation) Roster() model.Roster {
	roster := model.Roster{}.Newest(o.Store.Report.Roster, o.Token())
	for _, r := range o.Reports() {
		roster = roster.Newest(r.State.Roster, o.Token())
	}
	return roster
}
