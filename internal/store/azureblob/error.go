package azureblob

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

var errNotAzure = errors.New("the answer is not from Azure Blob Storage: check " + endpointVariable + ", the connection string and any proxy")

// said is Azure's name for a refusal, and its words. Both are empty for any other error.
func said(err error) (code, message string) {
	refusal, ok := errors.AsType[*rest.Refusal](err)
	if !ok {
		return "", ""
	}
	var body struct{ Code, Message string }
	_ = xml.Unmarshal(refusal.Body, &body) // The reply to a HEAD has none.
	// Further lines hold an ID and a time, which would make each failure look new.
	message, _, _ = strings.Cut(strings.TrimSpace(body.Message), "\n")
	return cmp.Or(refusal.Header.Get("X-Ms-Error-Code"), body.Code), message
}

func code(err error) string {
	code, _ := said(err)
	return code
}

// absent is true if Azure says that there is no such blob, or none with the ETag that
// was asked for. A missing container, or any other 404, proves nothing of the kind.
func absent(err error) bool { return code(err) == "BlobNotFound" || code(err) == "ConditionNotMet" }

// failure is nil if err is.
func (c *container) failure(doing, key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s/%s: %w", doing, c, key, c.explain(err))
}

func (c *container) explain(err error) error {
	if _, silent := errors.AsType[*rest.Unreachable](err); silent {
		return fmt.Errorf("%w: check the network, and that the account is named %s (%s)", err, c.account, bothForms)
	}
	status := rest.Status(err)
	if status == 0 {
		return err
	}
	code, message := said(err)
	answer := fmt.Sprintf("the server answered %d %.300q", status, strings.Trim(code+": "+message, ": "))
	switch {
	case code == "ContainerNotFound" && c.root == "azureblob://"+c.account:
		// Creating that container would give an empty store beside the real one.
		return fmt.Errorf("the account %s has no container of its own name: while %s is set, a URL starts with the container, so unset it or take the account out of the URL", c.account, accountVariable)
	case code == "ContainerNotFound":
		return fmt.Errorf("the account %s has no container %s: run `az storage container create --auth-mode login --account-name %[1]s --name %[2]s`, or correct the URL (%s)", c.account, c.name, bothForms)
	case strings.HasPrefix(code, "BlobImmutableDueTo"), code == "LeaseIdMissing", code == "SnapshotsPresent":
		return fmt.Errorf("%w: %s", store.ErrLocked, answer)
	case strings.HasPrefix(code, "FeatureNot"):
		return fmt.Errorf("%w: %s", errors.ErrUnsupported, answer)
	case code == "BlobArchived":
		return fmt.Errorf("%s: move the blob to the hot or cool tier, and keep lifecycle rules from archiving the store", answer)
	case code == "AuthorizationFailure":
		return fmt.Errorf("%w: %s: let this machine through the account's firewall, and %s", store.ErrDenied, answer, c.accessFix)
	case status == http.StatusUnauthorized:
		return fmt.Errorf("%s: the login has expired, or is of another tenant than the account %s", answer, c.account)
	case code == "AuthenticationFailed": // A bad login or clock, which says nothing of what the key may do.
		return fmt.Errorf("%s: %s", answer, c.accessFix)
	case status == http.StatusForbidden:
		return fmt.Errorf("%w: %s: %s", store.ErrDenied, answer, c.accessFix)
	case code == "":
		return fmt.Errorf("%s: check %s and any proxy", answer, endpointVariable)
	}
	return errors.New(answer)
}
