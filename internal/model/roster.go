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

// Newest returns the later of two rosters of the given generation.
func (r Roster) Newest(o Roster, token Token) Roster {
	if o.Token == token && len(o.Voters) > 0 && (r.Token != token || len(r.Voters) == 0 || o.Index > r.Index) {
		return o
	}
	return r
}

// after ranks a quorum's list above one that was known before the quorum was asked. Their
// indexes would not, once every voter's disk has gone back in time and a spare's has not.
func (r Roster) after(earlier Roster) Roster {
	if earlier.Token == r.Token && !slices.Equal(earlier.Voters, r.Voters) {
		r.Index = max(r.Index, earlier.Index+1)
	}
	return r
}
