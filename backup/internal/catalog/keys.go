package catalog

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"etcd-manager/internal/model"
)

// The prefixes under which backups lie. A snapshot's name starts with its year.
const (
	SnapshotPrefix = "2"
	LogPrefix      = "changelog/"
)

// The files of a snapshot's folder. kOps' etcd-manager knows the first two.
const (
	plainData     = "etcd.backup.gz"
	plainMeta     = "_etcd_backup.meta"
	encryptedData = "etcd.backup.gz.age"
	encryptedMeta = "_encrypted.meta"
	pendingFile   = "etcd-manager.pending"
	orderPrefix   = "etcd-manager.order_"
	factsPrefix   = "etcd-manager_"
	factsSuffix   = ".json"
)

const (
	segmentSuffix   = ".log.gz"
	encryptedSuffix = ".age"
	orderTime       = "20060102T150405.000000000Z"
	nameTime        = "2006-01-02T15:04:05Z"
)

// NewName names a snapshot as kOps does. The six digits are microseconds, so
// that names from different nodes sort by time and do not collide.
func NewName(t time.Time) string {
	return fmt.Sprintf("%s-%06d", t.UTC().Format(nameTime), t.Nanosecond()/1000)
}

// ParseName returns the time in a snapshot's name. A name that it accepts is one
// harmless path element.
func ParseName(name string) (t time.Time, ok bool) {
	const n = len(nameTime)
	if len(name) != n+7 || name[n] != '-' || strings.Trim(name[n+1:], "0123456789") != "" {
		return t, false
	}
	t, err := time.Parse(nameTime, name[:n])
	return t, err == nil && strings.HasPrefix(name, SnapshotPrefix) && t.Format(nameTime) == name[:n]
}

// DataKey is where the compressed snapshot lies.
func (s Snapshot) DataKey() string {
	if s.Encrypted {
		return s.Name + "/" + encryptedData
	}
	return s.Name + "/" + plainData
}

// MetaKey is the file that makes the backup exist.
func (s Snapshot) MetaKey() string {
	if s.Encrypted {
		return s.Name + "/" + encryptedMeta
	}
	return s.Name + "/" + plainMeta
}

// PendingKey marks a folder that we are filling or emptying.
func (s Snapshot) PendingKey() string { return s.Name + "/" + pendingFile }

// OrderKey is an empty file that spells out an Order other than Time.
func (s Snapshot) OrderKey() string {
	return fmt.Sprintf("%s/%s%s", s.Name, orderPrefix, s.Order.UTC().Format(orderTime))
}

func (s Snapshot) parseOrder(key string) (time.Time, bool) {
	text, ok := strings.CutPrefix(key[min(len(s.Name)+1, len(key)):], orderPrefix)
	if !ok {
		return time.Time{}, false
	}
	var err error
	s.Order, err = time.Parse(orderTime, text)
	return s.Order, err == nil && s.OrderKey() == key
}

// FactsKey spells out what we know of the snapshot, so that a listing suffices.
func (s Snapshot) FactsKey() string {
	return fmt.Sprintf("%s/%s%d_%d_%s_%s%s", s.Name, factsPrefix, s.Revision, s.Time.UnixNano(), s.Version, s.Token, factsSuffix)
}

// withFacts adds to s what a key made by FactsKey says.
func (s Snapshot) withFacts(key string) (Snapshot, bool) {
	text, ok := strings.CutPrefix(key, s.Name+"/"+factsPrefix)
	parts := strings.SplitN(strings.TrimSuffix(text, factsSuffix), "_", 4)
	if !ok || len(parts) != 4 {
		return s, false
	}
	s.Revision, s.Time, s.Token = number(parts[0]), instant(parts[1]), model.Token(parts[3])
	s.Version, _ = model.ParseVersion(parts[2]) // A bad one fails the comparison below.
	return s, s.Revision > 0 && (s.Token == "" || s.Token.Validate() == nil) && s.FactsKey() == key
}

// Key is where the segment lies. Keys sort by first revision.
func (s Segment) Key() string {
	key := fmt.Sprintf("%s%s/%019d-%019d-%d-%d%s", LogPrefix, s.Token, s.First, s.Last, s.FirstTime.UnixNano(), s.LastTime.UnixNano(), segmentSuffix)
	if s.Encrypted {
		key += encryptedSuffix
	}
	return key
}

func parseSegment(key string) (Segment, bool) {
	token, file, _ := strings.Cut(strings.TrimPrefix(key, LogPrefix), "/")
	file, encrypted := strings.CutSuffix(file, encryptedSuffix)
	parts := strings.Split(strings.TrimSuffix(file, segmentSuffix), "-")
	if len(parts) != 4 {
		return Segment{}, false
	}
	s := Segment{
		Token: model.Token(token), Encrypted: encrypted,
		First: number(parts[0]), Last: number(parts[1]), FirstTime: instant(parts[2]), LastTime: instant(parts[3]),
	}
	return s, s.First > 0 && s.First <= s.Last && s.Token.Validate() == nil && s.Key() == key
}

// number is zero for bad text, and leaves room to add to the result.
func number(text string) int64 {
	n, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return 0
	}
	return int64(n)
}

func instant(text string) time.Time {
	n, _ := strconv.ParseInt(text, 10, 64) // Callers encode the result again and compare.
	return time.Unix(0, n).UTC()
}
