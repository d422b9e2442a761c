package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// judgeAlarms reports each kind once, since every member knows of every alarm.
func (e *exam) judgeAlarms(alarms []model.AlarmKind) {
	for _, alarm := range alarms {
		if slices.Contains(e.alarms, alarm) {
			continue
		}
		e.alarms = append(e.alarms, alarm)
		fix := "with the daemons running, " + readStatus
		if alarm == model.AlarmNoSpace {
			fix = "delete keys and compact, or raise ETCD_QUOTA_BACKEND_BYTES on every node; the daemons then defragment, and clear it"
		}
		e.add(Fail, "alarms", fmt.Sprintf("etcd has a %s alarm, and refuses writes", alarm), fix)
	}
}

// checkStoredAlarms finds those with which a stopped member would start.
func (e *exam) checkStoredAlarms() {
	if e.dataDir == "" {
		return
	}
	// Only a malformed pattern is an error, and the directory's own name is no part of it.
	files, _ := fs.Glob(os.DirFS(e.dataDir), "data/*/member/snap/db")
	for _, file := range files {
		file = filepath.Join(e.dataDir, file)
		switch alarms, err := storedAlarms(file); {
		case errors.Is(err, bolterrors.ErrTimeout):
			e.add(Fail, "member", "an etcd has "+file+" open", "stop it; if it is the daemon's, run doctor with its user and --state-dir")
		case err != nil:
			line, _, _ := strings.Cut(err.Error(), "\n")
			e.add(Fail, "member", "reading "+file+": "+line, "run as the daemon's user; if the file is damaged, the daemon replaces the member beside a healthy quorum")
		default:
			e.judgeAlarms(alarms)
		}
	}
}

func storedAlarms(file string) (alarms []model.AlarmKind, err error) {
	// bbolt maps the file, and panics or faults on a damaged one.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	err = wait.Contain(func() error {
		db, err := bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
		if err != nil {
			return err
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) error {
			bucket := tx.Bucket([]byte("alarm"))
			if bucket == nil {
				return nil
			}
			return bucket.ForEach(func(key, _ []byte) error {
				var a etcdserverpb.AlarmMember
				err := proto.Unmarshal(key, &a)
				alarms = append(alarms, model.AlarmKind(a.Alarm.String()))
				return err
			})
		})
	})
	return alarms, err
}
