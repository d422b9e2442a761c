package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/dbstream"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/model"
)

// Export writes a point as a plain snapshot, which etcdutl restores. Only w.Dir is
// needed, and only if there is log to replay. After an error, discard the output.
func (r *Repository) Export(ctx context.Context, point model.RestorePoint, out io.Writer, w Workspace) error {
	rec, err := r.recipe(ctx, point, model.Version{})
	if err != nil {
		return err
	}
	if len(rec.segments) == 0 {
		d, err := r.download(ctx, rec.base)
		if err != nil {
			return err
		}
		defer d.Close()
		_, err = d.copyTo(out)
		return err
	}
	return w.use(false, func(w *work) error {
		if _, err := r.build(ctx, rec, w, offline.Finish{}); err != nil {
			return err
		}
		f, err := os.Open(w.file())
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.Copy(until(ctx, out), f)
		return err
	})
}

// Import stores a file as a new backup: what etcdctl snapshot save wrote, or a member's
// bare db file, in any form that unwrap opens. Only w.Dir is needed, to check a copy in.
// Spec goes into the metadata, and may be zero.
func (r *Repository) Import(ctx context.Context, path string, spec model.Spec, w Workspace) (name string, err error) {
	if err := w.apart(path); err != nil {
		return "", err
	}
	if err := r.CheckEncryption(ctx); err != nil {
		return "", err
	}
	err = w.use(false, func(w *work) error {
		result, err := r.unpack(ctx, path, w)
		if err != nil {
			return fmt.Errorf("%s cannot be imported: %w", path, err)
		}
		if spec.EtcdVersion.CompareMinor(result.Version) == 0 {
			result.Version = spec.EtcdVersion // The data names no patch release, and kOps needs one that it has.
		}
		s, err := r.write(ctx, source{spec: spec, open: func(_ context.Context, s *catalog.Snapshot) (io.ReadCloser, error) {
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
func (r *Repository) unpack(ctx context.Context, path string, w *work) (offline.Result, error) {
	f, err := os.Open(path)
	if err != nil {
		return offline.Result{}, refusal{err}
	}
	defer f.Close()
	in, head, err := r.unwrap(f)
	if err != nil {
		return offline.Result{}, refusal{err}
	}
	checker := dbstream.NewChecker()
	err = w.create(head.Size, func(file io.Writer) error {
		_, err := io.Copy(until(ctx, io.MultiWriter(checker, file)), in)
		if err != nil && ctx.Err() == nil && !IsRefusal(err) && !errors.As(err, new(*os.PathError)) {
			return refusal{damage(err)}
		}
		return err
	})
	if err != nil {
		return offline.Result{}, err
	}
	bare := checker.Size()%512 == 0 && checker.Size() >= head.Size
	if _, err := checker.Finish(); err != nil && !bare {
		return offline.Result{}, refusal{err}
	}
	return offline.Run(ctx, offline.Job{Finish: &offline.Finish{File: w.file(), Bare: bare, CheckPages: true}}, nil)
}
