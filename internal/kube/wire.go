package kube

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

var errDamaged = errors.New("its protobuf is damaged")

// wireField is one field of a protobuf message, as far as it can be read without a schema.
type wireField struct {
	number protowire.Number
	kind   protowire.Type
	varint uint64
	// bytes is the content of a field that has a length, and the encoded value of any other.
	bytes []byte
}

// walk visits a message's fields in order.
func walk(message []byte, visit func(wireField) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeTag(message)
		if size < 0 || kind == protowire.StartGroupType {
			return errDamaged
		}
		message = message[size:]
		if size = protowire.ConsumeFieldValue(number, kind, message); size < 0 {
			return errDamaged
		}
		f := wireField{number: number, kind: kind, bytes: message[:size]}
		switch kind {
		case protowire.VarintType:
			f.varint, _ = protowire.ConsumeVarint(message)
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(message)
		}
		if err := visit(f); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}

// smallMessage has the first fields by number. One that is absent is zero.
type smallMessage [9]wireField

func firstFields(message []byte) (fields smallMessage, err error) {
	err = walk(message, func(f wireField) error {
		if int(f.number) < len(fields) {
			fields[f.number] = f
		}
		return nil
	})
	return fields, err
}

// envelope is the runtime.Unknown in which a built-in kind is stored.
type envelope struct {
	apiVersion, kind string
	body             []byte
}

func openEnvelope(plain []byte) (envelope, error) {
	outer, err := firstFields(plain[len(protobufMark):])
	if err != nil {
		return envelope{}, err
	}
	typeMeta, err := firstFields(outer[1].bytes)
	e := envelope{string(typeMeta[1].bytes), string(typeMeta[2].bytes), outer[2].bytes}
	if err != nil || e.kind == "" || e.apiVersion == "" || outer[2].kind != protowire.BytesType {
		return e, errDamaged
	}
	if encoding := outer[3].bytes; len(encoding) > 0 {
		return e, fmt.Errorf("its content encoding %.40q is unknown", encoding)
	}
	return e, nil
}

// readTime reads a Time or MicroTime. An empty message is the zero time.
func readTime(message []byte) (time.Time, error) {
	fields, err := firstFields(message)
	if err != nil || len(message) == 0 {
		return time.Time{}, err
	}
	return time.Unix(int64(fields[1].varint), int64(int32(fields[2].varint))).UTC(), nil
}
