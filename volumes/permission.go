package volumes

import "context"

// AttachChecker is a Provider that can learn whether it may attach a volume without
// attaching it. A node that holds its volume would else find out only when it is replaced.
type AttachChecker interface {
	// CheckAttach changes nothing. Its error names the permission that is missing, or
	// is errors.ErrUnsupported if the cloud would not say.
	CheckAttach(ctx context.Context, v Volume) error
}
