package keeper

import (
	"cmp"
	"context"
	"time"

	"etcd-manager/internal/model"
)

const BufferSize, SegmentSize = bufferSize, segmentSize

// Recorded is the last revision that was read from etcd, whether or not it is stored.
func (k *Keeper) Recorded() (revision int64) {
	k.locked(func() {
		if k.log != nil {
			revision = k.log.at()
		}
	})
	return revision
}

func (k *Keeper) BufferFull() bool { return !k.log.current.Load() && !k.log.hasRoom() }

func (k *Keeper) Prune(ctx context.Context, generation, history model.Token) error {
	refusal, err := k.prune(ctx, generation, history)
	return cmp.Or(err, refusal)
}

func (k *Keeper) DrillIfDue(ctx context.Context, d Duty, history model.Token) (time.Duration, error) {
	return k.drillIfDue(ctx, d, history)
}

// CheckNextShare does not wait for the day to end.
func (k *Keeper) CheckNextShare(ctx context.Context) (time.Duration, error) {
	k.locked(func() { k.check.Time = time.Now().Add(-checkInterval) })
	return k.checkIfDue(ctx)
}

func (k *Keeper) SnapshotIfDue(ctx context.Context, d Duty) error {
	s, err := k.connect(ctx, d)
	if err != nil {
		return err
	}
	defer s.feed.Close()
	s.history = s.Token
	_, err = k.snapshotIfDue(ctx, s)
	return err
}
