package peerapi

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
)

// protocol is what a connection carries. TLS agrees on it by ALPN.
type protocol string

const (
	protoCalls  protocol = "etcd-manager-api/1"
	protoGossip protocol = "etcd-manager-gossip/1"
)

// hello is the first thing that each end sends, inside TLS if there is any: the
// magic, then two strings, each after its length as two bytes. The answer also
// tells a caller that its certificate was accepted, which TLS 1.3 does not.
type hello struct {
	proto   protocol
	cluster string
}

const (
	helloMagic    = "EMGR"
	maxHelloField = 1024
)

var errNotManager = errors.New("the other end is not this etcd-manager, or only one end has --insecure")

func (h hello) encode() []byte {
	return slices.Concat([]byte(helloMagic), Frame([]byte(h.proto)), Frame([]byte(h.cluster)))
}

// Frame puts the length of data, as two bytes, before it.
func Frame(data []byte) []byte {
	return append(binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(data)), uint16(len(data))), data...)
}

// ReadFrame reads what Frame made. No manager sends one above the limit.
func ReadFrame(r io.Reader, limit uint16) ([]byte, error) {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > limit {
		return nil, errNotManager
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
}

// readHello reads no byte beyond the hello.
func readHello(r io.Reader) (hello, error) {
	var magic [len(helloMagic)]byte
	if _, err := io.ReadFull(r, magic[:]); err != nil {
		return hello{}, err
	}
	if string(magic[:]) != helloMagic {
		return hello{}, errNotManager
	}
	var fields [2]string
	for i := range fields {
		field, err := ReadFrame(r, maxHelloField)
		if err != nil {
			return hello{}, err
		}
		fields[i] = string(field)
	}
	return hello{protocol(fields[0]), fields[1]}, nil
}

func (h hello) check(want hello) error {
	switch {
	case h.cluster != want.cluster:
		return fmt.Errorf("the other end manages cluster %.100q, not %q: check --cluster-name and --grpc-port", h.cluster, want.cluster)
	case h.proto != want.proto:
		return fmt.Errorf("the other end speaks %.100q, not %q", h.proto, want.proto)
	}
	return nil
}

func (t *Transport) sayHello(c *conn, proto protocol) error {
	if t.client != nil {
		config := t.client.Clone()
		config.NextProtos = []string{string(proto)}
		c.Conn = tls.Client(c.raw, config)
	}
	ours := hello{proto, t.cluster}
	if _, err := c.Write(ours.encode()); err != nil {
		return explainHangUp(err)
	}
	theirs, err := readHello(c)
	if err != nil {
		return explainHangUp(err)
	}
	return theirs.check(ours)
}

func explainHangUp(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("the other end hung up (is it stopping, or has only one end --insecure?): %w", err)
	}
	return err
}

func (t *Transport) answerHello(c *conn) (protocol, error) {
	var secure *tls.Conn
	if t.server != nil {
		secure = tls.Server(c.raw, t.server)
		c.Conn = secure
	}
	theirs, err := readHello(c)
	if err != nil {
		return "", err
	}
	ours := hello{protoCalls, t.cluster}
	asked := theirs.proto
	if secure != nil {
		asked = protocol(secure.ConnectionState().NegotiatedProtocol)
	}
	if asked == protoGossip {
		ours.proto = protoGossip
	}
	// Answer even a mismatch, so that the caller can say what is wrong.
	if _, err := c.Write(ours.encode()); err != nil {
		return "", err
	}
	return ours.proto, theirs.check(ours)
}
