// Package kopsstate reads and writes the "state" file that kOps' etcd-manager
// keeps on a volume.
package kopsstate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"etcd-manager/internal/model"
)

// MaxSize is the largest state file that Decode reads.
const MaxSize = 1 << 20

// State is the file's content. The zero value, like an empty file, means no cluster.
type State struct {
	NewCluster, Quarantined bool
	Token                   model.Token
	EtcdVersion             model.Version
	Nodes                   []Node
}

// Node is a member as it was known when this one joined.
type Node struct {
	Name                                 model.Name
	PeerURLs, ClientURLs, QuarantineURLs []string
	TLS                                  bool
}

// These are the file's three messages. The library reads their layout from the tags, and
// collects in XXX_unrecognized each field that has another number or another wire type.
//
//nolint:revive,staticcheck // The library requires that name.
type (
	stateMessage struct {
		NewCluster       bool            `protobuf:"varint,1,opt,name=new_cluster"`
		Cluster          *clusterMessage `protobuf:"bytes,2,opt,name=cluster"`
		EtcdVersion      string          `protobuf:"bytes,3,opt,name=etcd_version"`
		Quarantined      bool            `protobuf:"varint,4,opt,name=quarantined"`
		XXX_unrecognized []byte
	}
	clusterMessage struct {
		Token            model.Token    `protobuf:"bytes,5,opt,name=token"`
		Nodes            []*nodeMessage `protobuf:"bytes,7,rep,name=nodes"`
		XXX_unrecognized []byte
	}
	nodeMessage struct {
		Name             model.Name `protobuf:"bytes,1,opt,name=name"`
		PeerURLs         []string   `protobuf:"bytes,2,rep,name=peer_urls"`
		ClientURLs       []string   `protobuf:"bytes,3,rep,name=client_urls"`
		QuarantineURLs   []string   `protobuf:"bytes,4,rep,name=quarantine_urls"`
		TLS              bool       `protobuf:"varint,5,opt,name=tls"`
		XXX_unrecognized []byte
	}
)

func (m *stateMessage) Reset()       { *m = stateMessage{} }
func (*stateMessage) String() string { return "state" }
func (*stateMessage) ProtoMessage()  {}

// Decode reads a state file, passing over fields that it does not know. Upstream
// writes in place, so the file may be cut short: that is an error, unless the
// cut falls between two top-level fields. A token that it returns is safe in a path.
func Decode(data []byte) (State, error) {
	if len(data) > MaxSize {
		return State{}, fmt.Errorf("the state file is larger than the limit of %d bytes", MaxSize)
	}
	var m stateMessage
	wireErr := proto.Unmarshal(data, protoadapt.MessageV2Of(&m))
	version, versionErr := model.ParseVersion(m.EtcdVersion)
	cluster := cmp.Or(m.Cluster, &clusterMessage{})
	errs := []error{wireErr, versionErr, checkTypes(m.XXX_unrecognized, 1, 2, 3, 4), checkTypes(cluster.XXX_unrecognized, 5, 7)}
	if cluster.Token != "" {
		errs = append(errs, cluster.Token.Validate())
	}
	s := State{NewCluster: m.NewCluster, Quarantined: m.Quarantined, Token: cluster.Token, EtcdVersion: version}
	for _, n := range cluster.Nodes {
		s.Nodes = append(s.Nodes, Node{n.Name, n.PeerURLs, n.ClientURLs, n.QuarantineURLs, n.TLS})
		errs = append(errs, checkTypes(n.XXX_unrecognized, 1, 2, 3, 4, 5))
	}
	if err := cmp.Or(errs...); err != nil {
		return State{}, fmt.Errorf("the state file is damaged: %w", err)
	}
	return s, nil
}

var errWrongType = errors.New("it has the wrong type")

// checkTypes fails if the library passed over a field with a known number, as it would in another program's file.
func checkTypes(unrecognized []byte, known ...protowire.Number) error {
	for len(unrecognized) > 0 {
		number, _, length := protowire.ConsumeField(unrecognized)
		if length < 0 || slices.Contains(known, number) {
			return fmt.Errorf("field %d: %w", number, errWrongType)
		}
		unrecognized = unrecognized[length:]
	}
	return nil
}

// Encode writes the bytes that upstream would.
func (s State) Encode() []byte {
	m := stateMessage{NewCluster: s.NewCluster, EtcdVersion: s.EtcdVersion.String(), Quarantined: s.Quarantined}
	if s.Token != "" || len(s.Nodes) > 0 {
		m.Cluster = &clusterMessage{Token: s.Token}
	}
	for _, n := range s.Nodes {
		m.Cluster.Nodes = append(m.Cluster.Nodes, &nodeMessage{n.Name, n.PeerURLs, n.ClientURLs, n.QuarantineURLs, n.TLS, nil})
	}
	// Only text that is not UTF-8 fails. The result is then cut short, and Decode would refuse it even whole.
	data, _ := proto.Marshal(protoadapt.MessageV2Of(&m))
	return data
}
