// Package aws is the volume provider for Amazon EC2: EBS volumes on instances. It makes
// only the three calls that kOps grants, and without the EC2 SDK, which would add half to the binary.
package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"etcd-manager/internal/awsauth"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// addressLife can be long: an instance keeps its primary addresses, and its ID is never used again.
const addressLife = time.Hour

// provider is EC2 as one instance sees it.
type provider struct {
	volumes.NamedByTag
	opts     volumes.Settings
	metadata *imds.Client

	self      kit.Cache[*identity]
	addresses kit.Cache[netip.Addr] // By instance ID.
}

var _ volumes.AttachChecker = (*provider)(nil)

// identity is what never changes about this instance.
type identity struct {
	machine volumes.Machine
	ec2     *ec2
}

// New checks the options and the environment. It does no network I/O.
func New(o volumes.Settings) (volumes.Provider, error) {
	switch {
	case o.MetadataURL != "" && kit.ParseBaseURL(o.MetadataURL) == nil:
		return nil, errors.New("--metadata-url must be an http or https URL with no password")
	case o.UsePublicIP:
		return nil, errors.New("an EC2 instance cannot listen on its public IPv4 address: drop --use-public-ip")
	case o.PrivateNetwork != "":
		return nil, errors.New("the aws provider has no use for --private-network: choose an address with --network-cidr")
	}
	if err := kit.CheckNameKey(o); err != nil {
		return nil, err
	}
	cfg, metadata, err := awsauth.Load(o.Env, metadataOptions(o))
	if err != nil {
		return nil, fmt.Errorf("reading the AWS_ variables and files: %w", err)
	}
	if _, err := chosenEndpoint(o, cfg); err != nil {
		return nil, err
	}
	return &provider{opts: o, metadata: metadata, addresses: kit.Cache[netip.Addr]{Life: addressLife}}, nil
}

func metadataOptions(o volumes.Settings) imds.Options {
	return imds.Options{Endpoint: o.MetadataURL, HTTPClient: kit.MetadataClient(o)}
}

// Self identifies this instance. A claim starts here, so the next lookup of its
// address is a fresh one.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return volumes.Machine{}, err
	}
	p.addresses.Forget(self.machine.ID)
	return self.machine, nil
}

func (p *provider) identify(ctx context.Context) (*identity, error) {
	return p.self.Get(ctx, "", func() (*identity, error) {
		id, err := p.readMetadata(ctx, "instance-id")
		if err != nil {
			return nil, err
		}
		zone, err := p.readMetadata(ctx, "placement/availability-zone")
		if err != nil {
			return nil, err
		}
		// AWS_REGION may be the bucket's, and volumes are where the instance is.
		region, err := askMetadata(ctx, p, func(ctx context.Context) (string, error) {
			reply, err := p.metadata.GetRegion(ctx, nil)
			if err != nil {
				return "", err
			}
			return reply.Region, nil
		})
		if err != nil {
			return nil, err
		}
		if region = cmp.Or(region, p.opts.Env.Get("AWS_REGION")); !isID(id, "i-") || !isLabel(zone) || !isLabel(region) {
			return nil, fmt.Errorf("the metadata service gave the instance %.40q, the zone %.40q and the region %.40q, and so is not EC2's: check --metadata-url and --volume-provider", id, zone, region)
		}
		client, err := newEC2(ctx, p.opts, region)
		return &identity{volumes.Machine{ID: id, Zone: zone}, client}, err
	})
}

// readMetadata is empty if the instance has no such item.
func (p *provider) readMetadata(ctx context.Context, path string) (string, error) {
	const longest = 4 << 10
	return askMetadata(ctx, p, func(ctx context.Context) (string, error) {
		reply, err := p.metadata.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
		if err != nil {
			return "", err
		}
		defer reply.Content.Close()
		text, err := io.ReadAll(io.LimitReader(reply.Content, longest))
		return strings.TrimSpace(string(text)), err
	})
}

// askMetadata takes a 404, and no other failure, for an empty answer.
func askMetadata(ctx context.Context, p *provider, ask func(context.Context) (string, error)) (string, error) {
	caller := kit.NewCaller(p.opts)
	caller.Tries = 1 // The SDK tries again itself.
	caller.Explain = func(_ string, err error) error {
		return fmt.Errorf("asking EC2's metadata service: %w; this needs an EC2 instance, the host's network and no AWS_EC2_METADATA_DISABLED, or else --metadata-url", err)
	}
	return kit.Call(ctx, caller, "metadata", func(ctx context.Context) (string, error) {
		text, err := ask(ctx)
		if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.HTTPStatusCode() == http.StatusNotFound {
			return "", nil
		}
		return text, err
	})
}

func isID(text, prefix string) bool {
	rest, ok := strings.CutPrefix(text, prefix)
	return ok && isLabel(rest)
}

// isLabel reports whether outside text is safe in a host name and a path.
func isLabel(text string) bool {
	return text != "" && len(text) < 64 && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}
