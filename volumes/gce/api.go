package gce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"etcd-manager/internal/googleauth"
	"etcd-manager/volumes/internal/kit"
)

// The versions of the API.
const (
	stable = "/compute/v1/"
	beta   = "/compute/beta/"
)

const (
	// reasonThrottled comes with a 403.
	reasonThrottled = "rateLimitExceeded"
	reasonScope     = "insufficientPermissions"
)

// call makes a request whose reply must be of a kind, so that no other server's passes for an
// empty one. A reply that names no kind must have some other mark of the API's.
func call[T any](ctx context.Context, p *provider, kind string, r kit.Request) (T, error) {
	return kit.Fetch(ctx, p.api, r, func(reply kit.Reply) (value T, err error) {
		var marks struct {
			Kind, Name, SelfLink     string
			Items, NetworkInterfaces json.RawMessage
		}
		err = errors.Join(json.Unmarshal(reply.Body, &marks), json.Unmarshal(reply.Body, &value))
		marked := marks.SelfLink != "" || marks.Items != nil
		if !strings.HasSuffix(kind, "List") {
			marked = marks.Name != "" || marks.NetworkInterfaces != nil
		}
		if err != nil || marks.Kind != "compute#"+kind && (marks.Kind != "" || !marked) {
			return value, fmt.Errorf("%w: it is not Compute Engine's %s; check --cloud-api-url and the proxy", kit.ErrBadReply, kind)
		}
		return value, nil
	})
}

func readRefusal(body []byte) (reason, message string) {
	f := googleauth.ParseFailure(body)
	if f.LacksScope() {
		return reasonScope, f.Message
	}
	return f.Reason, f.Message
}

func hasReason(reason string) func(int, []byte) bool {
	return func(_ int, body []byte) bool { return googleauth.ParseFailure(body).Reason == reason }
}

func explain(operation string, err error) error {
	var fix string
	switch refusal := kit.Refused(err); {
	case refusal.Status == http.StatusUnauthorized:
		fix = "; the credentials have expired or were revoked: check the instance's service account, or GOOGLE_APPLICATION_CREDENTIALS"
	case refusal.Code == reasonThrottled:
		fix = "; the project has used up its rate quota for this minute"
	case refusal.Code == reasonScope:
		fix = "; give the instance the access scope cloud-platform"
	case refusal.Status == http.StatusForbidden:
		fix = "; grant the service account " + permissionFor(operation) + " in this project"
	}
	return fmt.Errorf("%s on Compute Engine: %w%s", operation, err, fix)
}

func permissionFor(operation string) string {
	switch operation {
	case "get_instance":
		return "compute.instances.get"
	case "attach_disk":
		return "compute.instances.attachDisk and compute.disks.use"
	case "get_operation":
		return "compute.zoneOperations.get"
	}
	return "compute.disks.list"
}
