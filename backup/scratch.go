package backup

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

// scratchJob founds a cluster of one, for a throw-away etcd.
func (w *work) scratchJob() offline.Install {
	const name = "scratch"
	return offline.Install{
		DataDir: filepath.Join(w.Dir, name), Name: name, Token: name, Target: w.Binary.Actual, Reserve: w.reserve,
		Founders: []model.Founder{{Name: name, PeerURLs: []string{"unix://peer:0"}}},
	}
}

func (w *work) startScratch(ctx context.Context, dataDir string) (*etcd.Process, *etcd.Client, error) {
	process, client, err := etcd.StartScratch(ctx, etcd.Scratch{Binary: w.Binary, DataDir: dataDir, Env: w.Env})
	var exit *etcd.ExitError
	if (errors.As(err, &exit) || errors.Is(err, etcd.ErrScratchSilent)) && ctx.Err() == nil {
		err = refusal{err}
	}
	return process, client, err
}

// prove installs the snapshot as a founder would, starts etcd on it, and counts its keys.
func (w *work) prove(ctx context.Context, revision int64) (keys int64, err error) {
	job := w.scratchJob()
	job.File = w.file()
	if _, err := offline.Run(ctx, offline.Job{Install: &job}, nil); err != nil {
		return 0, err
	}
	w.report((replayedPercent + 100) / 2)
	process, client, err := w.startScratch(ctx, job.DataDir)
	if err != nil {
		return 0, err
	}
	defer process.Kill()
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	all, err := client.Raw().Get(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithCountOnly())
	switch {
	case errors.Is(err, rpctypes.ErrUserEmpty):
		return -1, nil
	case err != nil:
		return 0, fmt.Errorf("reading the restored keys: %w", err)
	case all.Header.Revision <= revision:
		return 0, refuse("etcd opened it at revision %d, but it should be above %d", all.Header.Revision, revision)
	}
	return all.Count, nil
}
