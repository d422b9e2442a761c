// Package kopsstate reads and writes the "state" file that kOps' etcd-manager
// keeps on a volume.
package kopsstate

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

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

// The field numbers of the three messages.
const (
	stateNewCluster, stateCluster, stateVersion, stateQuarantined = 1, 2, 3, 4
	clusterToken, clusterNode                                     = 5, 7
	nodeName, nodePeerURL, nodeClientURL, nodeQuarantineURL       = 1, 2, 3, 4
	nodeTLS                                                       = 5
)

// Decode reads a state file, passing over fields that it does not know. Upstream
// writes in place, so the file may be cut short: that is an error, unless the
// cut falls between two top-level fields. A token that it returns is safe in a path.
func Decode(data []byte) (State, error) {
	if len(data) > MaxSize {
		return State{}, fmt.Errorf("the state file is larger than the limit of %d bytes", MaxSize)
	}
	var s State
	if err := eachField(data, s.set); err != nil {
		return State{}, fmt.Errorf("the state file is damaged: %w", err)
	}
	return s, nil
}

func (s *State) set(f field) (err error) {
	switch f.number {
	case stateNewCluster:
		s.NewCluster, err = f.flag()
	case stateCluster:
		err = f.message(s.setCluster)
	case stateVersion:
		var text string
		if text, err = f.text(); err == nil {
			s.EtcdVersion, err = model.ParseVersion(text)
		}
	case stateQuarantined:
		s.Quarantined, err = f.flag()
	}
	return err
}

func (s *State) setCluster(f field) error {
	switch f.number {
	case clusterToken:
		text, err := f.text()
		s.Token = model.Token(text)
		if err != nil || text == "" {
			return err
		}
		return s.Token.Validate()
	case clusterNode:
		s.Nodes = append(s.Nodes, Node{})
		return f.message(s.Nodes[len(s.Nodes)-1].set)
	}
	return nil
}

func (n *Node) set(f field) (err error) {
	var text string
	switch f.number {
	case nodeName:
		text, err = f.text()
		n.Name = model.Name(text)
	case nodePeerURL:
		text, err = f.text()
		n.PeerURLs = append(n.PeerURLs, text)
	case nodeClientURL:
		text, err = f.text()
		n.ClientURLs = append(n.ClientURLs, text)
	case nodeQuarantineURL:
		text, err = f.text()
		n.QuarantineURLs = append(n.QuarantineURLs, text)
	case nodeTLS:
		n.TLS, err = f.flag()
	}
	return err
}

// Encode writes the bytes that upstream would.
func (s State) Encode() []byte {
	cluster := appendText(nil, clusterToken, string(s.Token))
	for _, n := range s.Nodes {
		node := appendText(nil, nodeName, string(n.Name))
		node = appendEach(node, nodePeerURL, n.PeerURLs...)
		node = appendEach(node, nodeClientURL, n.ClientURLs...)
		node = appendEach(node, nodeQuarantineURL, n.QuarantineURLs...)
		cluster = appendEach(cluster, clusterNode, string(appendFlag(node, nodeTLS, n.TLS)))
	}
	out := appendFlag(nil, stateNewCluster, s.NewCluster)
	out = appendText(out, stateCluster, string(cluster))
	out = appendText(out, stateVersion, s.EtcdVersion.String())
	return appendFlag(out, stateQuarantined, s.Quarantined)
}

func appendEach(out []byte, number protowire.Number, values ...string) []byte {
	for _, value := range values {
		out = protowire.AppendString(protowire.AppendTag(out, number, protowire.BytesType), value)
	}
	return out
}

func appendText(out []byte, number protowire.Number, value string) []byte {
	if value == "" {
		return out
	}
	return appendEach(out, number, value)
}

func appendFlag(out []byte, number protowire.Number, value bool) []byte {
	if !value {
		return out
	}
	return protowire.AppendVarint(protowire.AppendTag(out, number, protowire.VarintType), 1)
}

// field is one field of a message. Its value is whole, and still encoded.
type field struct {
	number protowire.Number
	kind   protowire.Type
	value  []byte
}

var errWrongType = errors.New("it has the wrong type")

func eachField(data []byte, visit func(field) error) error {
	for len(data) > 0 {
		number, kind, length := protowire.ConsumeField(data)
		if length < 0 {
			return protowire.ParseError(length)
		}
		_, _, tagLength := protowire.ConsumeTag(data)
		if err := visit(field{number, kind, data[tagLength:length]}); err != nil {
			return fmt.Errorf("field %d: %w", number, err)
		}
		data = data[length:]
	}
	return nil
}

func (f field) flag() (bool, error) {
	if f.kind != protowire.VarintType {
		return false, errWrongType
	}
	value, _ := protowire.ConsumeVarint(f.value)
	return value != 0, nil
}

func (f field) text() (string, error) {
	value, _ := protowire.ConsumeBytes(f.value)
	if f.kind != protowire.BytesType || !utf8.Valid(value) {
		return "", errWrongType
	}
	return string(value), nil
}

func (f field) message(visit func(field) error) error {
	if f.kind != protowire.BytesType {
		return errWrongType
	}
	value, _ := protowire.ConsumeBytes(f.value)
	return eachField(value, visit)
}
