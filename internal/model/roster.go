package model

import "slices"

// Roster is a generation's voters, as of a Raft index.
type Roster struct {
	Token  Token  `json:"token"`
	Index  uint64 `json:"index"`
	Voters []Name `json:"voters"`
}

func foundersRoster(g *Generation) Roster {
	r := Roster{Token: g.Token}
	for _, f := range g.Founders {
		r.Voters = append(r.Voters, f.Name)
	}
	slices.Sort(r.Voters)
	return r
}

// newest returns the later of two rosters of the given generation.
func (r Roster) newest(o Roster, token Token) Roster {
	if o.Token == token && len(o.Voters) > 0 && (r.Token != token || len(r.Voters) == 0 || o.Index > r.Index) {
		return o
	}
	return r
}

// Roster is the newest list of this generation's voters that anyone knows.
func (o *Observation) Roster() Roster {
	roster := Roster{}.newest(o.Store.Report.Roster, o.Token())
	for _, r := range o.Reports() {
		roster = roster.newest(r.State.Roster, o.Token())
	}
	return roster
}
