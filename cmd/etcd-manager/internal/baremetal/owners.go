package baremetal

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// These are parts of the stored format, as docs/reference/formats.md has it.
const (
	logPrefix     = "changelog/"
	controlPrefix = "control/"
	recordPrefix  = "control/etcd-manager/generations/"
	snapshotFile  = "etcd.backup.gz"
)

// factsKey finds the generation in the name of a backup's facts. It is empty for an import.
var factsKey = regexp.MustCompile(`^[^/]+/etcd-manager_\d+_\d+_[^_]*_([^./]*)[^/]*\.json$`)

// owner says whose a file is.
type owner int

const (
	unknown owner = iota
	ours
	theirs
)

func ownerIf(isOurs bool) owner {
	if isOurs {
		return ours
	}
	return theirs
}

// owners tells this cluster's files from the others'.
type owners struct {
	cluster     config.Cluster
	top         store.Store
	latest      model.Token // Of the last generation record.
	generations map[model.Token]owner
	tokens      map[string]model.Token // By backup, for those that kOps did not take.
	snapshots   map[string]owner       // By backup, for those that were read.
}

func readOwners(ctx context.Context, c config.Cluster, top store.Store, objects []store.Object) (*owners, error) {
	o := &owners{cluster: c, top: top, generations: map[model.Token]owner{}, tokens: map[string]model.Token{}, snapshots: map[string]owner{}}
	for _, object := range objects {
		if m := factsKey.FindStringSubmatch(object.Key); m != nil {
			o.tokens[unitOf(object.Key)] = model.Token(m[1])
		} else if strings.HasPrefix(object.Key, recordPrefix) && path.Ext(object.Key) == ".json" {
			g, err := fsutil.ReadJSON[model.Generation](path.Join(c.SharedDir, object.Key))
			if err != nil {
				return nil, err
			}
			o.latest = g.Token
			if len(g.Founders) > 0 {
				o.generations[g.Token] = ownerIf(slices.ContainsFunc(g.Founders, func(f model.Founder) bool { return o.isMember(string(f.Name), f.PeerURLs) }))
			}
		}
	}
	switch s, err := controlfile.New(top).Status(ctx); {
	case err == nil && s.Generation != "":
		o.generations[s.Generation] = ownerIf(s.Cluster == c.Name)
	case err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, controlfile.ErrInvalid):
		return nil, err
	}
	return o, nil
}

func (o *owners) of(ctx context.Context, key string) (owner, error) {
	if rest, ok := strings.CutPrefix(key, logPrefix); ok {
		history, _, _ := strings.Cut(rest, "/")
		token, _, _ := strings.Cut(history, ".")
		return o.ofGeneration(ctx, model.Token(token))
	}
	switch token, hasFacts := o.tokens[unitOf(key)]; {
	case path.Base(key) == "_command.json": // A request of kOps' names no cluster.
		return unknown, nil
	case strings.HasPrefix(key, controlPrefix), hasFacts && token == "":
		return o.ofGeneration(ctx, o.latest)
	case hasFacts:
		return o.ofGeneration(ctx, token)
	}
	return o.ofSnapshot(ctx, unitOf(key))
}

// ofGeneration reads a snapshot if no record tells, as for a cluster that kOps founded.
func (o *owners) ofGeneration(ctx context.Context, token model.Token) (whose owner, err error) {
	whose, judged := o.generations[token]
	if judged || token == "" {
		return whose, nil
	}
	for name, t := range o.tokens {
		if t == token && whose == unknown {
			if whose, err = o.ofSnapshot(ctx, name); err != nil {
				return unknown, err
			}
		}
	}
	o.generations[token] = whose
	return whose, nil
}

// ofSnapshot goes by the members that a snapshot lists. One that is damaged or
// encrypted is nobody's.
func (o *owners) ofSnapshot(ctx context.Context, name string) (owner, error) {
	if whose, judged := o.snapshots[name]; judged {
		return whose, nil
	}
	r, err := o.top.Get(ctx, name+"/"+snapshotFile)
	if errors.Is(err, store.ErrNotFound) {
		return unknown, nil
	} else if err != nil {
		return unknown, err
	}
	defer r.Close()
	whose, err := o.scan(r)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return unknown, err
	}
	o.snapshots[name] = whose
	return whose, nil
}

// memberRecord matches an entry of etcd's members bucket: the ID in hexadecimal, and
// then its JSON. That lets a snapshot be read as a stream, with no room on a disk.
var memberRecord = regexp.MustCompile(`[0-9a-f](\{"id":\d+,"peerURLs":\[[^{}\x00]*\})`)

func (o *owners) scan(compressed io.Reader) (whose owner, err error) {
	const window, longestRecord = 1 << 20, 8 << 10
	plain, err := gzip.NewReader(compressed)
	if err != nil {
		return unknown, err
	}
	for r := bufio.NewReaderSize(plain, window); err == nil; {
		var data []byte
		data, err = r.Peek(window)
		if bytes.Contains(data, []byte(`,"peerURLs":[`)) {
			for _, match := range memberRecord.FindAllSubmatch(data, -1) {
				var m struct {
					Name     string
					PeerURLs []string
				}
				if json.Unmarshal(match[1], &m) != nil {
					continue
				}
				if o.isMember(m.Name, m.PeerURLs) {
					return ours, nil
				}
				whose = theirs
			}
		}
		if err == nil {
			_, err = r.Discard(window - longestRecord)
		}
	}
	return whose, err
}

// isMember wants our peer port, since clusters that share machines may share their
// members' names too, and never a port.
func (o *owners) isMember(name string, peerURLs []string) bool {
	return slices.ContainsFunc(peerURLs, func(peerURL string) bool {
		u, err := url.Parse(peerURL)
		return err == nil &&
			slices.ContainsFunc(o.cluster.PeerTemplates, func(t config.URLTemplate) bool { return strconv.Itoa(int(t.Port)) == u.Port() }) &&
			slices.ContainsFunc(o.cluster.Static.Nodes, func(n config.StaticNode) bool { return n.ID == name || slices.Contains(n.Hosts, u.Hostname()) })
	})
}
