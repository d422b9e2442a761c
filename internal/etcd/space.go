package etcd

import (
	"context"
	"errors"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Compact drops the history before a revision, and returns what this member then has in
// use. It is no error that another client has compacted further.
func (c *Client) Compact(ctx context.Context, revision int64) (inUse int64, err error) {
	// etcd counts the freed pages only two commits later, and a full database makes none by itself.
	for _, to := range []int64{revision, longCompacted, longCompacted} {
		if err := c.compact(ctx, to); err != nil {
			return 0, err
		}
	}
	r, err := c.maintenance.Status(ctx, &pb.StatusRequest{})
	return r.GetDbSizeInUse(), failed(ctx, "asking etcd for its size", err)
}

// AwaitCompaction returns once this member has ended every compaction that was asked for.
func (c *Client) AwaitCompaction(ctx context.Context) error { return c.compact(ctx, longCompacted) }

// longCompacted is a revision that etcd refuses to compact, but only after it has
// ended the earlier compactions, and committed.
const longCompacted = -1

func (c *Client) compact(ctx context.Context, revision int64) error {
	_, err := pb.NewKVClient(c.raw.ActiveConnection()).Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
		return nil
	}
	return failed(ctx, "compacting", err)
}

const (
	// maxPageKeys is what kubectl asks for at once.
	maxPageKeys = 500
	// Pages aim at pageBytes. One above maxPageBytes is not taken in, but asked for in parts.
	pageBytes, maxPageBytes = 2 << 20, 8 << 20
)

// Sizes tells visit of every key, with the bytes of key and value, and returns the revision
// at which it began. It holds one page at a time, and each may be of a later revision.
func (c *Client) Sizes(ctx context.Context, visit func(key string, bytes int64)) (revision int64, err error) {
	kv := pb.NewKVClient(c.raw.ActiveConnection())
	for from, limit := []byte{0}, int64(4); ; {
		most := maxPageBytes
		if limit == 1 {
			most = math.MaxInt32
		}
		page, err := kv.Range(ctx, &pb.RangeRequest{Key: from, RangeEnd: []byte{0}, Limit: limit, Serializable: true}, grpc.MaxCallRecvMsgSize(most))
		if status.Code(err) == codes.ResourceExhausted && limit > 1 {
			limit = max(limit/16, 1)
			continue
		} else if err != nil {
			return 0, failed(ctx, "reading the keys", err)
		}
		if revision == 0 {
			revision = page.GetHeader().GetRevision()
		}
		var total int64
		for _, e := range page.GetKvs() {
			size := int64(len(e.GetKey()) + len(e.GetValue()))
			visit(string(e.GetKey()), size)
			total, from = total+size, append(e.GetKey(), 0)
		}
		if !page.GetMore() {
			return revision, nil
		}
		limit = max(min(limit*pageBytes/max(total, 1), 4*limit, maxPageKeys), 1)
	}
}
