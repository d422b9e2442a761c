package s3

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"etcd-manager/internal/awsauth"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

var (
	bucketPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,254}$`)
	// regionInHost finds the signing region where a provider's endpoint names it.
	regionInHost = regexp.MustCompile(`^https://(?:s3\.([a-z0-9-]+)\.scw\.cloud|sos-([a-z0-9-]+)\.exo\.io)$`)

	exampleEndpoints = map[string]string{
		"scw":    "s3.fr-par.scw.cloud",
		"sos":    "sos-ch-gva-2.exo.io",
		"do":     "nyc3.digitaloceanspaces.com",
		"hos":    "fsn1.your-objectstorage.com",
		"linode": "us-east-1.linodeobjects.com",
	}
)

// Open returns the store at bucket/path. Its endpoint, region and keys come from env. For what
// env leaves open, the SDK follows its own chain: the process's profile, web identity or role.
func Open(scheme, location string, env model.Env) (store.Store, error) {
	name, prefix, _ := strings.Cut(location, "/")
	if !bucketPattern.MatchString(name) || strings.ContainsAny(prefix, "?#@") {
		return nil, fmt.Errorf("the backup store's URL is malformed: write %s://bucket/path, and put the endpoint "+
			"and keys in S3_ENDPOINT, S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY", scheme)
	}
	prefix, err := store.ParsePrefix(prefix)
	if err != nil {
		return nil, err
	}
	endpoint, err := parseEndpoint(scheme, env.Get("S3_ENDPOINT"))
	if err != nil {
		return nil, err
	}
	acl := types.ObjectCannedACL(env.Get("KOPS_STATE_S3_ACL"))
	if acl != "" && !slices.Contains(acl.Values(), acl) {
		return nil, fmt.Errorf("KOPS_STATE_S3_ACL %.60q is no canned ACL: unset it, or write one of %v", acl, acl.Values())
	}
	cfg, metadata, err := loadAWSConfig(endpoint, env)
	if err != nil {
		return nil, err
	}
	b := &bucket{scheme: scheme, name: name, prefix: prefix, timeout: rest.Timeout, partSize: partSize, onAWS: endpoint == "", acl: acl, metadata: metadata}
	b.base = s3.NewFromConfig(cfg, func(o *s3.Options) {
		if base := cmp.Or(endpoint, awsauth.Endpoint(cfg, env, "S3")); base != "" {
			o.BaseEndpoint = &base
		}
		o.UsePathStyle = o.BaseEndpoint != nil
		chooseHosts(o, env)
		b.equalParts.Store(strings.Contains(aws.ToString(o.BaseEndpoint), ".r2.cloudflarestorage.com"))
		// Many servers refuse the SDK's newer checksums. Uploads carry Content-MD5 instead.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.ContinueHeaderThresholdBytes = -1
		o.HTTPClient = b.httpClient(cfg.HTTPClient)
		o.Retryer = retry.AddWithErrorCodes(retry.NewStandard(func(r *retry.StandardOptions) {
			r.MaxBackoff, r.RateLimiter = time.Second, ratelimit.None
		}), "ConditionalRequestConflict", "BadDigest")
	})
	if endpoint != "" || env.Get("S3_REGION") != "" {
		b.located.Store(b.base)
	}
	return b, nil
}

// parseEndpoint adds https://, which kOps' guides leave out.
func parseEndpoint(scheme, text string) (string, error) {
	if text == "" && scheme == "s3" {
		return "", nil
	}
	if text == "" {
		return "", fmt.Errorf("a %s:// store needs S3_ENDPOINT: set it to the region's, such as %s", scheme, exampleEndpoints[scheme])
	}
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", errors.New("S3_ENDPOINT must be a host or an http(s) URL with no user name or query, such as s3.fr-par.scw.cloud")
	}
	return strings.TrimRight(u.String(), "/"), nil
}

// loadAWSConfig returns a client of the metadata service too, if the region is only the default.
func loadAWSConfig(endpoint string, env model.Env) (aws.Config, *imds.Client, error) {
	region := env.Get("S3_REGION")
	if m := regionInHost.FindStringSubmatch(endpoint); m != nil {
		region = cmp.Or(region, m[1], m[2])
	}
	options := []func(*config.LoadOptions) error{config.WithDefaultRegion(defaultRegion)}
	if region != "" {
		options = append(options, config.WithRegion(region))
	}
	var metadata imds.Options
	if endpoint != "" { // AWS's instance roles mean nothing to another provider.
		metadata.ClientEnableState = imds.ClientDisabled
	}
	id, secret := env.Get("S3_ACCESS_KEY_ID"), env.Get("S3_SECRET_ACCESS_KEY")
	if (id == "") != (secret == "") {
		return aws.Config{}, nil, errors.New("only one of S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY is set: set both")
	}
	if id != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(id, secret, "")))
	}
	cfg, client, err := awsauth.Load(env, metadata, options...)
	if err != nil {
		return cfg, nil, fmt.Errorf("reading the AWS_ variables and files for the backup store: %w", err)
	}
	if region != "" || cfg.Region != defaultRegion || cmp.Or(env.Get("AWS_REGION"), env.Get("AWS_DEFAULT_REGION")) != "" {
		client = nil
	}
	return cfg, client, nil
}

// chooseHosts takes AWS's dual-stack hosts unless told not to, as kOps does, so that a machine with only IPv6 reaches them.
func chooseHosts(o *s3.Options, env model.Env) {
	hosts := &o.EndpointOptions
	if o.BaseEndpoint != nil {
		hosts.UseDualStackEndpoint, hosts.UseFIPSEndpoint = aws.DualStackEndpointStateDisabled, aws.FIPSEndpointStateDisabled
		return
	}
	switch dual := awsauth.Switch(env, "AWS_USE_DUALSTACK_ENDPOINT"); {
	case dual == aws.FalseTernary:
		hosts.UseDualStackEndpoint = aws.DualStackEndpointStateDisabled
	case dual == aws.TrueTernary, hosts.UseDualStackEndpoint == aws.DualStackEndpointStateUnset:
		hosts.UseDualStackEndpoint = aws.DualStackEndpointStateEnabled
	}
	if awsauth.Switch(env, "AWS_USE_FIPS_ENDPOINT").Bool() {
		hosts.UseFIPSEndpoint = aws.FIPSEndpointStateEnabled
	}
}

// httpClient builds on the configured one, which carries AWS_CA_BUNDLE.
func (b *bucket) httpClient(configured aws.HTTPClient) aws.HTTPClient {
	client, ok := configured.(*awshttp.BuildableClient)
	if !ok {
		client = awshttp.NewBuildableClient()
	}
	return boundedClient{client.WithTransportOptions(func(t *http.Transport) { rest.WatchTransport(t, b.timeout) }).Freeze()}
}
