// Package awsauth finds AWS credentials and endpoints, for the volume provider and the S3 store alike.
package awsauth

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"etcd-manager/internal/model"
)

// Load takes the region and the keys from env. For what env leaves open, the SDK follows its
// own chain: the process's profile, web identity or container, and last the instance role, which
// it asks of the metadata client that is returned. Load does no network I/O.
func Load(env model.Env, metadata imds.Options, more ...func(*config.LoadOptions) error) (aws.Config, *imds.Client, error) {
	metadata, err := metadataOptions(env, metadata)
	if err != nil {
		return aws.Config{}, nil, err
	}
	role := new(lateClient)
	options := []func(*config.LoadOptions) error{
		config.WithRegion(cmp.Or(env.Get("AWS_REGION"), env.Get("AWS_DEFAULT_REGION"))),
		config.WithLogger(logging.Nop{}), config.WithDefaultsMode(aws.DefaultsModeLegacy),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = role }),
	}
	id, secret := cmp.Or(env.Get("AWS_ACCESS_KEY_ID"), env.Get("AWS_ACCESS_KEY")), cmp.Or(env.Get("AWS_SECRET_ACCESS_KEY"), env.Get("AWS_SECRET_KEY"))
	if id != "" && secret != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(id, secret, env.Get("AWS_SESSION_TOKEN"))))
	}
	cfg, err := loadConfig(env, append(options, more...))
	if err != nil {
		return cfg, nil, err
	}
	if cache, ok := cfg.Credentials.(*aws.CredentialsCache); ok {
		cfg.Credentials = Keys{cache}
	}
	role.Client = imds.NewFromConfig(cfg, func(o *imds.Options) {
		o.Endpoint, o.EndpointMode = cmp.Or(metadata.Endpoint, o.Endpoint), cmp.Or(metadata.EndpointMode, o.EndpointMode)
		o.ClientEnableState = cmp.Or(metadata.ClientEnableState, o.ClientEnableState)
		o.APIOptions = append(o.APIOptions, metadata.APIOptions...)
		if o.HTTPClient = metadata.HTTPClient; o.HTTPClient == nil {
			// A proxy would see the role's keys, or answer with those of its own machine.
			o.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.Proxy = nil })
		}
	})
	return cfg, role.Client, nil
}

// Keys are the credentials that Load finds.
type Keys struct{ *aws.CredentialsCache }

// Retrieve replaces the SDK's error about a credential_process, which quotes the keys that it printed.
func (k Keys) Retrieve(ctx context.Context) (aws.Credentials, error) {
	keys, err := k.CredentialsCache.Retrieve(ctx)
	if _, failed := errors.AsType[*processcreds.ProviderError](err); failed {
		err = errors.New("the profile's credential_process gave no usable keys: run it by hand to see why")
	}
	return keys, err
}

// lateClient is filled in last: the chain needs a client, and the client needs the profile.
type lateClient struct{ *imds.Client }

// metadataOptions fills in from env what the caller has left open.
func metadataOptions(env model.Env, o imds.Options) (imds.Options, error) {
	if o.Endpoint = cmp.Or(o.Endpoint, env.Get(model.MetadataVariable)); o.Endpoint != "" {
		o.ClientEnableState = cmp.Or(o.ClientEnableState, imds.ClientEnabled) // Our own setting wins over the SDK's.
	}
	if Switch(env, "AWS_EC2_METADATA_DISABLED").Bool() {
		o.ClientEnableState = cmp.Or(o.ClientEnableState, imds.ClientDisabled)
	}
	if strings.EqualFold(env.Get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"), "IPv6") {
		o.EndpointMode = imds.EndpointModeStateIPv6
	}
	if o.Endpoint = cmp.Or(o.Endpoint, env.Get("AWS_EC2_METADATA_SERVICE_ENDPOINT")); o.Endpoint == "" {
		return o, nil
	}
	u, err := url.Parse(o.Endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
		return o, errors.New("--metadata-url, or else AWS_EC2_METADATA_SERVICE_ENDPOINT, must be an http or https URL with no password")
	}
	if path := strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/latest"); path != "" {
		o.APIOptions = append(o.APIOptions, keepPath(path))
	}
	return o, nil
}

// keepPath puts an endpoint's path back, which the SDK drops.
func keepPath(path string) func(*middleware.Stack) error {
	step := func(ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler) (middleware.BuildOutput, middleware.Metadata, error) {
		if r, ok := in.Request.(*smithyhttp.Request); ok {
			r.URL.Path = path + r.URL.Path
		}
		return next.HandleBuild(ctx, in)
	}
	return func(stack *middleware.Stack) error {
		return stack.Build.Add(middleware.BuildMiddlewareFunc("KeepPath", step), middleware.After)
	}
}

// Endpoint is the one that AWS's variables or the profile name for a service, such as EC2, unless
// either turns those off.
func Endpoint(cfg aws.Config, env model.Env, service string) string {
	ignored, _, err := config.GetIgnoreConfiguredEndpoints(context.Background(), cfg.ConfigSources)
	if err == nil && ignored || Switch(env, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS").Bool() {
		return ""
	}
	var inProfile string
	for _, source := range cfg.ConfigSources {
		if profile, ok := source.(config.SharedConfig); ok {
			own, _, _ := profile.GetServiceBaseEndpoint(context.Background(), service) // It only looks in a map.
			inProfile = cmp.Or(own, profile.BaseEndpoint)
		}
	}
	return cmp.Or(env.Get("AWS_ENDPOINT_URL_"+service), env.Get("AWS_ENDPOINT_URL"), inProfile)
}

// Switch reads a variable such as AWS_USE_FIPS_ENDPOINT.
func Switch(env model.Env, name string) aws.Ternary {
	switch strings.ToLower(env.Get(name)) {
	case "true":
		return aws.TrueTernary
	case "false":
		return aws.FalseTernary
	}
	return aws.UnknownTernary
}
