package backup

import (
	"cmp"
	"context"
	"errors"
	"hash/fnv"
	"slices"
	"strings"
	"sync"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// Shares is the number of daily checks after which every file has been read.
const Shares = 30

// CheckOptions say which files to check, and how.
type CheckOptions struct {
	// Share, from 1 to Shares, picks one share of the files. Zero means all.
	Share int
	// Parallel is how many files are read at once.
	Parallel int
	// Progress, if set, hears of each file, one call at a time.
	Progress func(done, total int)
}

// Finding is a file, and what is wrong with it.
type Finding struct {
	File    string `json:"file"`
	Problem string `json:"problem"`
}

// Checked is what a check found. A snapshot's folder counts as one file.
type Checked struct {
	Snapshots int   `json:"snapshots"`
	Segments  int   `json:"segments"`
	FileSets  int   `json:"fileSets"`
	Bytes     int64 `json:"bytes"`
	// Partly counts the encrypted files of which, for want of their key, only the header was checked,
	// and ByChecksum those that were compared with the checksum of their stored bytes.
	Partly     int       `json:"partly"`
	ByChecksum int       `json:"byChecksum"`
	Damaged    []Finding `json:"damaged"`
	// Unread are files that the store did not deliver, or that are too new. Nothing is known of them.
	Unread []Finding `json:"unread"`
	// Mended are files that were marked as damaged, and are whole again.
	Mended []string `json:"mended"`
	// MarkError is the first failure to note a verdict in the store.
	MarkError string `json:"markError,omitempty"`
}

// Files is the number that were checked.
func (c Checked) Files() int { return c.Snapshots + c.Segments + c.FileSets }

// item is one thing to check.
type item struct {
	name, subject string
	verdict       catalog.Verdict
	count         *int
	examine       func(context.Context) (reading, error)
}

// Check reads stored files to their end, in memory that does not grow with their size. It
// marks the damaged ones, so that no restore is planned on them, and lifts the mark of one that was put back.
func (r *Repository) Check(ctx context.Context, opts CheckOptions) (Checked, error) {
	found := &Checked{Damaged: []Finding{}, Unread: []Finding{}, Mended: []string{}}
	items, err := r.itemsToCheck(ctx, opts.Share, found)
	if err != nil {
		return *found, err
	}
	var mu sync.Mutex
	done := 0
	err = wait.Each(ctx, max(opts.Parallel, 1), items, func(ctx context.Context, it item) error {
		read, problem := it.examine(ctx)
		if isDamage(problem) { // Bytes can also go wrong on their way.
			read, problem = it.examine(ctx)
		}
		var markErr error
		damaged, mended := isDamage(problem), problem == nil && read.depth != headerOnly && it.verdict.Damaged
		if damaged && !it.verdict.Damaged {
			markErr = r.overturn(ctx, it.subject, it.verdict, problem.Error())
		} else if mended {
			markErr = r.overturn(ctx, it.subject, it.verdict, "")
		}
		mu.Lock()
		defer mu.Unlock()
		found.add(it, read, problem, mended)
		if markErr != nil {
			found.MarkError = cmp.Or(found.MarkError, markErr.Error())
		}
		if done++; opts.Progress != nil {
			opts.Progress(done, len(items))
		}
		return nil
	})
	for _, findings := range [][]Finding{found.Damaged, found.Unread} {
		slices.SortFunc(findings, func(a, b Finding) int { return strings.Compare(a.File, b.File) })
	}
	slices.Sort(found.Mended)
	return *found, err
}

func (c *Checked) add(it item, read reading, problem error, mended bool) {
	switch {
	case errors.Is(problem, store.ErrNotFound): // It was pruned meanwhile.
		return
	case isDamage(problem):
		c.Damaged = append(c.Damaged, Finding{it.name, problem.Error()})
	case problem != nil:
		c.Unread = append(c.Unread, Finding{it.name, problem.Error()})
	case mended:
		c.Mended = append(c.Mended, it.name)
	case it.verdict.Damaged:
		c.Damaged = append(c.Damaged, Finding{it.name, "an earlier check found it damaged, and only one with its key can tell otherwise"})
	case read.depth == headerOnly:
		c.Partly++
	case read.depth == byChecksum:
		c.ByChecksum++
	}
	*it.count++
	c.Bytes += read.bytes
}

// isDamage is true only of what the bytes themselves show.
func isDamage(err error) bool {
	_, newer := errors.AsType[*model.NewerFormatError](err)
	return IsRefusal(err) && !newer && !errors.Is(err, store.ErrNotFound)
}

// itemsToCheck also notes in found what the listings show to be missing.
func (r *Repository) itemsToCheck(ctx context.Context, share int, found *Checked) (items []item, err error) {
	c, err := r.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	sets, err := r.storedSets(ctx) // Second, since a set is written before the snapshot that names it.
	if err != nil {
		return nil, err
	}
	add := func(it item) {
		// A hash keeps each file in its share while others come and go.
		h := fnv.New32a()
		_, _ = h.Write([]byte(it.name))
		if share == 0 || int(h.Sum32()%Shares)+1 == share {
			items = append(items, it)
		}
	}
	known := map[catalog.FileSet]bool{}
	for _, s := range sets {
		known[s.Set] = true
		add(item{s.Set.Key(), s.Set.Key(), s.Verdict, &found.FileSets, func(ctx context.Context) (reading, error) { return r.examineSet(ctx, s) }})
	}
	for _, s := range slices.Concat(c.Snapshots, c.Damaged) {
		add(item{s.Name, s.Subject(), c.Verdicts[s.Subject()], &found.Snapshots, func(ctx context.Context) (reading, error) { return r.examineSnapshot(ctx, s) }})
		for _, set := range s.FileSets() {
			if !known[set] {
				known[set], found.Damaged = true, append(found.Damaged, Finding{set.Key(), "it is missing, and backup " + s.Name + " needs it"})
			}
		}
	}
	for _, name := range c.Hollow {
		found.Damaged = append(found.Damaged, Finding{name, "it has metadata, but its snapshot is missing"})
	}
	segments := slices.Clone(c.DamagedSegments)
	for _, runs := range c.Logs {
		for _, run := range runs {
			segments = append(segments, run.Segments...)
		}
	}
	for _, s := range segments {
		key := s.Key()
		add(item{key, key, c.Verdicts[key], &found.Segments, func(ctx context.Context) (reading, error) { return r.examineSegment(ctx, s) }})
	}
	return items, nil
}

// overturn notes that a subject is no longer what its last verdict says.
func (r *Repository) overturn(ctx context.Context, subject string, last catalog.Verdict, problem string) error {
	return putJSON(ctx, r, last.Overturned().Key(subject), struct {
		Problem string `json:"problem,omitempty"`
	}{problem})
}
