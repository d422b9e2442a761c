package scaleway

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/scaleway/scaleway-sdk-go/scw"

	"etcd-manager/volumes/internal/kit"
)

// call makes a request through the SDK, which takes an empty reply for a success.
// Whole tells whether the reply has what was asked for.
func call[Request, Reply any](ctx context.Context, p *provider, operation string, method func(Request, ...scw.RequestOption) (Reply, error), request Request, whole func(Reply) bool) (Reply, error) {
	return kit.Call(ctx, p.caller, operation, func(ctx context.Context) (Reply, error) {
		reply, err := method(request, scw.WithContext(ctx))
		if err == nil && !whole(reply) {
			err = errors.New("the API gave an empty reply")
		}
		return reply, err
	})
}

// explain makes one short line of the SDK's error.
func explain(operation string, err error) error {
	said := strings.ReplaceAll(err.Error(), "scaleway-sdk-go: ", "")
	text := fmt.Sprintf("Scaleway %s: %.400s", operation, strings.Join(strings.Fields(said), " "))
	if _, ok := errors.AsType[*scw.DeniedAuthenticationError](err); ok {
		text += "; check SCW_ACCESS_KEY and SCW_SECRET_KEY"
	}
	if _, ok := errors.AsType[*scw.PermissionsDeniedError](err); ok {
		text += "; the key needs InstancesFullAccess, BlockStorageFullAccess and IPAMReadOnly in this project"
	}
	return kit.Reword(err, text)
}

func notFound(err error, resource string) bool {
	missing, ok := errors.AsType[*scw.ResourceNotFoundError](err)
	return ok && missing.Resource == resource
}

const pageSize = 100

// allPages reads a listing to its end. The SDK's own paging trusts the first
// total, and fails whole if one page is throttled. Here a listing that changed
// between pages, and so may have skipped an item, is an error.
func allPages[T any](page func(number int32) (items []T, total uint64, err error)) ([]T, error) {
	const mostPages = 1000
	var all []T
	var first uint64
	for number := int32(1); number <= mostPages; number++ {
		items, total, err := page(number)
		if err != nil {
			return all, err
		}
		if number == 1 {
			first = total
		}
		all = append(all, items...)
		switch count := uint64(len(all)); {
		case total != first || count > total || count < total && len(items) == 0:
			return all, errors.New("a Scaleway listing changed while it was read")
		case count == total:
			return all, nil
		}
	}
	return all, fmt.Errorf("a Scaleway listing has more than %d pages", mostPages)
}
