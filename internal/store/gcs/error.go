package gcs

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"etcd-manager/internal/googleauth"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

const checkEndpoint = "check " + emulatorVariable + " and " + endpointVariable

var errNotStorage = errors.New("the answer is not from Cloud Storage: " + checkEndpoint)

// action is what failed, and what it takes.
type action struct{ doing, permission string }

var (
	reading    = action{"reading", "storage.objects.get and storage.objects.list"}
	listing    = action{"listing", "storage.objects.list"}
	writing    = action{"writing", "storage.objects.create and storage.objects.delete"}
	deleting   = action{"deleting", "storage.objects.delete"}
	describing = action{"describing", "storage.buckets.get"}
)

// failure is nil if err is.
func (b *bucket) failure(a action, key string, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*rest.Refusal](err); ok {
		err = b.explain(a, refusal)
	} else if _, ok := errors.AsType[*rest.Unreachable](err); ok {
		err = fmt.Errorf("%w: check the network's way to %s", err, b.endpoint)
	}
	return fmt.Errorf("%s %s/%s: %w", a.doing, b, key, err)
}

func (b *bucket) explain(a action, refusal *rest.Refusal) error {
	f := googleauth.ParseFailure(refusal.Body)
	said := fmt.Sprintf("the server answered %d %.400q", refusal.Status, f.Message)
	switch {
	case isLock(refusal):
		return fmt.Errorf("%w: %s", store.ErrLocked, said)
	case refusal.Status == http.StatusUnauthorized:
		return fmt.Errorf("%s: the credentials have expired or were revoked: check the machine's service account, or GOOGLE_APPLICATION_CREDENTIALS", said)
	case refusal.Status == http.StatusForbidden && f.LacksScope():
		return fmt.Errorf("%w: %s: give the machine the access scope cloud-platform", store.ErrDenied, said)
	case refusal.Status == http.StatusForbidden && f.Reason != "rateLimitExceeded":
		return fmt.Errorf("%w: %s: this takes %s, which roles/storage.objectAdmin on the bucket gives", store.ErrDenied, said, a.permission)
	case refusal.Status == http.StatusNotFound && f.Reason != "":
		return fmt.Errorf("the bucket %s does not exist: create it, or correct the URL", b.name)
	case refusal.Status == http.StatusNotFound, refusal.Status/100 == 3:
		return fmt.Errorf("%s: %s", said, checkEndpoint)
	}
	return errors.New(said)
}

// isLock goes by the words too, since a hold may have the same reason as a missing permission.
func isLock(refusal *rest.Refusal) bool {
	f := googleauth.ParseFailure(refusal.Body)
	return refusal.Status == http.StatusForbidden &&
		(f.Reason == "retentionPolicyNotMet" || f.Reason == "objectUnderActiveHold" || strings.Contains(f.Message, "cannot be deleted"))
}
