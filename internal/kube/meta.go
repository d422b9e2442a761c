package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"
)

// Meta is what every object has. The annotations of a Secret may hold its values.
type Meta struct {
	APIVersion, Kind     string
	Name, Namespace, UID string
	Created              time.Time
	// Deleted is the deletion mark, and zero without one.
	Deleted             time.Time
	Labels, Annotations map[string]string
	Finalizers          []string
	Owners              []Owner
	// Manager has the newest entry in managedFields. Writer knows better, given the version before.
	Manager string
}

// Owner is an owner reference.
type Owner struct {
	APIVersion, Kind, Name, UID string
	Controller                  bool
}

// ReadMeta reads the metadata of a value that is not encrypted. It needs no schema, so any kind will do.
func ReadMeta(plain []byte) (Meta, error) {
	m, managers, err := readMeta(plain)
	m.Manager = newest(managers).Manager
	return m, err
}

func readMeta(plain []byte) (Meta, []fieldManager, error) {
	if isProtobuf(plain) {
		return protobufMeta(plain)
	}
	document, err := asJSON(plain)
	if err != nil {
		return Meta{}, nil, err
	}
	// A custom resource may have fields such as "Kind" too, which encoding/json would take for these.
	var top map[string]json.RawMessage
	var m Meta
	err = json.Unmarshal(document, &top)
	if err != nil && (bytes.HasPrefix(document, []byte(`{"apiVersion":`)) || bytes.HasPrefix(document, []byte(`{"kind":`))) {
		return Meta{}, nil, errors.New("its JSON is damaged")
	}
	if err != nil || json.Unmarshal(top["apiVersion"], &m.APIVersion) != nil ||
		json.Unmarshal(top["kind"], &m.Kind) != nil || m.APIVersion == "" || m.Kind == "" {
		return Meta{}, nil, ErrNotObject
	}
	var stored struct {
		Name, Namespace, UID                 string
		CreationTimestamp, DeletionTimestamp time.Time
		Labels, Annotations                  map[string]string
		Finalizers                           []string
		OwnerReferences                      []Owner
		ManagedFields                        []fieldManager
	}
	if metadata, found := top["metadata"]; found && json.Unmarshal(metadata, &stored) != nil {
		return Meta{}, nil, errors.New("its metadata is damaged")
	}
	m.Name, m.Namespace, m.UID = stored.Name, stored.Namespace, stored.UID
	m.Created, m.Deleted = stored.CreationTimestamp, stored.DeletionTimestamp
	m.Labels, m.Annotations, m.Finalizers = stored.Labels, stored.Annotations, stored.Finalizers
	m.Owners = stored.OwnerReferences
	return m, stored.ManagedFields, nil
}

// protobufMeta relies on ObjectMeta being field 1 of every kind.
func protobufMeta(plain []byte) (Meta, []fieldManager, error) {
	e, err := openEnvelope(plain)
	if err != nil {
		return Meta{}, nil, err
	}
	object, err := firstFields(e.body)
	if err != nil {
		return Meta{}, nil, err
	}
	m := Meta{APIVersion: e.apiVersion, Kind: e.kind}
	var managers []fieldManager
	err = walk(object[1].bytes, func(f wireField) (err error) {
		var inner smallMessage
		switch f.number {
		case 1:
			m.Name = string(f.bytes)
		case 3:
			m.Namespace = string(f.bytes)
		case 5:
			m.UID = string(f.bytes)
		case 8:
			m.Created, err = readTime(f.bytes)
		case 9:
			m.Deleted, err = readTime(f.bytes)
		case 11:
			m.Labels, err = withEntry(m.Labels, f.bytes)
		case 12:
			m.Annotations, err = withEntry(m.Annotations, f.bytes)
		case 13:
			inner, err = firstFields(f.bytes)
			m.Owners = append(m.Owners, Owner{
				Kind: string(inner[1].bytes), Name: string(inner[3].bytes), UID: string(inner[4].bytes),
				APIVersion: string(inner[5].bytes), Controller: inner[6].varint != 0,
			})
		case 14:
			m.Finalizers = append(m.Finalizers, string(f.bytes))
		case 17:
			var entry fieldManager
			entry, err = readFieldManager(f.bytes)
			managers = append(managers, entry)
		}
		return err
	})
	if err != nil {
		return Meta{}, nil, err
	}
	return m, managers, nil
}

func withEntry(m map[string]string, entry []byte) (map[string]string, error) {
	fields, err := firstFields(entry)
	if m == nil {
		m = map[string]string{}
	}
	m[string(fields[1].bytes)] = string(fields[2].bytes)
	return m, err
}
