package undelete

import (
	"context"
	"errors"
	"slices"

	"etcd-manager/backup"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
)

// Cause is why the coordinator left a group out.
type Cause string

// The causes.
const (
	Raced        Cause = "raced"
	NeedsChanged Cause = "needs-changed"
	NeedsMissed  Cause = "needs-missed"
	AddressTaken Cause = "address-taken"
	TooLarge     Cause = "too-large"
	Stopped      Cause = "stopped"
)

func (c Cause) String() string {
	switch c {
	case Raced:
		return "it was written since the plan was made"
	case NeedsChanged:
		return "its namespace, CRD, owner, volume or claim has changed since the plan was made"
	case NeedsMissed:
		return "it depends on an object that was left out"
	case AddressTaken:
		return "another Service has taken its address or node port since the plan was made"
	case TooLarge:
		return "it exceeds etcd's limits on a request: raise ETCD_MAX_REQUEST_BYTES or ETCD_MAX_TXN_OPS"
	case Stopped:
		return "the request ended before its turn"
	}
	return text.Clean(string(c))
}

// Progress is how far a script has been written. In etcd it changes with each
// transaction, and in the store it is the outcome.
type Progress struct {
	// Next is the first group that has not had its turn.
	Next   int    `json:"next"`
	Missed []Miss `json:"missed,omitempty"`
}

// Miss is a run of groups that were left out.
type Miss struct {
	First int   `json:"first"`
	Last  int   `json:"last"`
	Cause Cause `json:"cause"`
}

// Why is empty for a group that was written.
func (p Progress) Why(group int) Cause {
	if group >= p.Next {
		return Stopped
	}
	i, _ := slices.BinarySearchFunc(p.Missed, group, func(m Miss, group int) int { return m.Last - group })
	if i < len(p.Missed) && p.Missed[i].First <= group {
		return p.Missed[i].Cause
	}
	return ""
}

// pass gives the next group its turn. The cause is empty if it is written.
func (p *Progress) pass(cause Cause) {
	switch last := len(p.Missed) - 1; {
	case cause == "":
	case last >= 0 && p.Missed[last].Last == p.Next-1 && p.Missed[last].Cause == cause:
		p.Missed[last].Last = p.Next
	default:
		p.Missed = append(p.Missed, Miss{p.Next, p.Next, cause})
	}
	p.Next++
}

// LoadOutcome returns nil if the request has left none.
func LoadOutcome(ctx context.Context, files *controlfile.Files, id model.CommandID) (*Progress, error) {
	data, err := files.Outcome(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p, err := fsutil.DecodeJSON[Progress]("the outcome of "+string(id), data)
	if err != nil {
		return nil, backup.Refuse("%w", err)
	}
	return &p, nil
}
