package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sys/unix"

	"etcd-manager/internal/fsutil"
)

// probeKey is one that no listing shows.
const probeKey = partialPrefix + "probe"

// Probe finds out whether this process may list, read, write and delete in a store
// that Open returned. It stores nothing.
func Probe(ctx context.Context, s Store) error {
	prober, ok := s.(interface{ probe(context.Context) error })
	if !ok {
		return fmt.Errorf("%s cannot be probed", s)
	}
	return prober.probe(ctx)
}

// probe asks for what cannot succeed, and reads the permission from the kind of refusal.
// A real write would stay for good in a versioned or locked bucket, or if deletes are refused.
func (b *bucket) probe(ctx context.Context) error {
	if _, err := b.List(ctx, probeKey); err != nil {
		return err
	}
	if body, err := b.Get(ctx, probeKey); err == nil {
		_ = body.Close() // Nothing was read.
	} else if !errors.Is(err, ErrNotFound) {
		return err
	}
	client, err := b.client(ctx)
	if err != nil {
		return b.failure("writing", probeKey, err)
	}
	put := b.putInput(probeKey, []byte("probe"))
	put.ContentMD5 = digest(nil)
	_, err = client.PutObject(ctx, put, func(o *s3.Options) { o.Retryer = aws.NopRetryer{} })
	switch {
	case err == nil: // This server does not check digests.
		return b.Delete(ctx, probeKey)
	case code(err) != "BadDigest" && code(err) != "InvalidDigest":
		return b.failure("writing", probeKey, err)
	}
	// Without the condition, a versioned bucket would gain a delete marker.
	_, err = client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.object(probeKey), IfMatch: aws.String(`"0"`)})
	switch status(err) {
	case http.StatusNotFound, http.StatusPreconditionFailed, http.StatusNotImplemented, http.StatusBadRequest:
		return nil
	}
	return b.failure("deleting", probeKey, err)
}

// probe looks at the folders that the daemon writes in, which another user may have made.
func (d *directory) probe(context.Context) error {
	top := fsutil.Nearest(d.root)
	entries, err := os.ReadDir(top)
	if err != nil && top == d.root {
		return err
	}
	folders := []string{top}
	for _, e := range entries {
		if top == d.root && e.IsDir() && e.Name() != "lost+found" {
			folders = append(folders, d.path(e.Name()))
		}
	}
	for _, folder := range folders {
		// The daemon's retention may remove one meanwhile.
		if err := unix.Access(folder, unix.R_OK|unix.W_OK|unix.X_OK); err != nil && (folder == top || !errors.Is(err, fs.ErrNotExist)) {
			return &fs.PathError{Op: "cannot write to", Path: folder, Err: err}
		}
	}
	free, total, err := fsutil.Space(top)
	if err == nil && free == 0 && total > 0 {
		return fmt.Errorf("the disk of %s is full", top)
	}
	return err
}
