package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/dbstream"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// Export writes a point as a plain snapshot, which etcdutl restores. Only w.Dir is
// needed, and only if there is log to replay. After an error, discard the output.
func Export(ctx context.Context, r *backup.Repository, point model.RestorePoint, out io.Writer, w Workspace) error {
	rec, err := r.Recipe(ctx, point, model.Version{})
	if err != nil {
		return err
	}
	if len(rec.Segments) == 0 {
		d, err := r.Download(ctx, rec.Base)
		if err != nil {
			return err
		}
		defer d.Close()
		_, err = d.CopyTo(out)
		return err
	}
	return w.use(false, func(w *work) error {
		if _, err := w.build(ctx, r, rec, offline.Finish{}); err != nil {
			return err
		}
		f, err := os.Open(w.file())
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.Copy(out, store.ContextReader(ctx, f))
		return err
	})
}

// Import stores a file as a new backup: what etcdctl snapshot save wrote, or a member's
// bare db file, in any form that unwrap opens. Only w.Dir is needed, to check a copy in.
// Spec goes into the metadata, and may be zero.
func Import(ctx context.Context, r *backup.Repository, path string, spec model.Spec, w Workspace) (name string, err error) {
	if err := w.apart(path); err != nil {
		return "", err
	}
	if err := r.CheckEncryption(ctx); err != nil {
		return "", err
	}
	err = w.use(false, func(w *work) error {
		result, err := unpack(ctx, r, path, w)
		if err != nil {
			return fmt.Errorf("%s cannot be imported: %w", path, err)
		}
		if spec.EtcdVersion.CompareMinor(result.Version) == 0 {
			result.Version = spec.EtcdVersion // The data names no patch release, and kOps needs one that it has.
		}
		s, err := r.Write(ctx, backup.Source{Spec: spec, Open: func(_ context.Context, s *catalog.Snapshot) (io.ReadCloser, error) {
			s.Revision, s.Version, s.Time = result.Revision, result.Version, time.Now().UTC()
			return os.Open(w.file())
		}})
		name = s.Name
		return err
	})
	if err != nil {
		return "", err
	}
	return name, nil
}

// unpack makes the snapshot file from any of the forms that Import takes.
func unpack(ctx context.Context, r *backup.Repository, path string, w *work) (offline.Result, error) {
	f, err := os.Open(path)
	if err != nil {
		return offline.Result{}, backup.Refuse("%w", err)
	}
	defer f.Close()
	in, head, err := unwrap(r, f)
	if err != nil {
		return offline.Result{}, backup.Refuse("%w", err)
	}
	if err := w.checkSpace(head.Size); err != nil {
		return offline.Result{}, err
	}
	checker := dbstream.NewChecker()
	err = w.create(head.Size, func(file io.Writer) error {
		_, err := io.Copy(io.MultiWriter(checker, file), store.ContextReader(ctx, in))
		if err != nil && ctx.Err() == nil && !backup.IsRefusal(err) && !errors.As(err, new(*os.PathError)) {
			return backup.Refuse("%w", dbstream.Damage(err))
		}
		return err
	})
	if err != nil {
		return offline.Result{}, err
	}
	bare := checker.Size()%512 == 0 && checker.Size() >= head.Size
	if _, err := checker.Finish(); err != nil && !bare {
		return offline.Result{}, backup.Refuse("%w", err)
	}
	return offline.Run(ctx, offline.Job{Finish: &offline.Finish{File: w.file(), Bare: bare, CheckPages: true}}, nil)
}
