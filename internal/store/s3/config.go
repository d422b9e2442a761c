package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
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
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// requestTimeout bounds a small request as a whole, and any silence within a transfer.
const requestTimeout = 30 * time.Second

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
	prefix = strings.Trim(prefix, "/")
	if prefix != "" {
		if store.CheckKey(prefix) != nil {
			return nil, fmt.Errorf("the backup store's path %.140q has an empty, \".\" or \"..\" part: remove it", prefix)
		}
		prefix += "/"
	}
	endpoint, err := parseEndpoint(scheme, env.Get("S3_ENDPOINT"))
	if err != nil {
		return nil, err
	}
	cfg, err := loadAWSConfig(endpoint, env)
	if err != nil {
		return nil, err
	}
	b := &bucket{scheme: scheme, name: name, prefix: prefix, timeout: requestTimeout, partSize: partSize}
	b.base = s3.NewFromConfig(cfg, func(o *s3.Options) {
		if base := cmp.Or(endpoint, awsEndpoint(cfg, env)); base != "" {
			o.BaseEndpoint = &base
		}
		o.UsePathStyle = o.BaseEndpoint != nil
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

func loadAWSConfig(endpoint string, env model.Env) (aws.Config, error) {
	region := env.Get("S3_REGION")
	if m := regionInHost.FindStringSubmatch(endpoint); m != nil {
		region = cmp.Or(region, m[1], m[2])
	}
	options := []func(*config.LoadOptions) error{
		config.WithRegion(cmp.Or(region, env.Get("AWS_REGION"), env.Get("AWS_DEFAULT_REGION"))), config.WithDefaultRegion("us-east-1"),
		config.WithLogger(logging.Nop{}), config.WithDefaultsMode(aws.DefaultsModeLegacy),
	}
	if endpoint != "" { // AWS's instance roles mean nothing to another provider.
		options = append(options, config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
	}
	id, secret := env.Get("S3_ACCESS_KEY_ID"), env.Get("S3_SECRET_ACCESS_KEY")
	if (id == "") != (secret == "") {
		return aws.Config{}, errors.New("only one of S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY is set: set both")
	}
	var token string
	if id == "" {
		id, secret = cmp.Or(env.Get("AWS_ACCESS_KEY_ID"), env.Get("AWS_ACCESS_KEY")), cmp.Or(env.Get("AWS_SECRET_ACCESS_KEY"), env.Get("AWS_SECRET_KEY"))
		token = env.Get("AWS_SESSION_TOKEN")
	}
	if id != "" && secret != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(id, secret, token)))
	}
	cfg, err := config.LoadDefaultConfig(context.Background(), options...)
	if err != nil {
		return cfg, fmt.Errorf("reading the AWS_ variables and files for the backup store: %w", err)
	}
	return cfg, nil
}

// awsEndpoint is the one that AWS's own variables name, unless env or the profile turns those off.
func awsEndpoint(cfg aws.Config, env model.Env) string {
	ignored, _, err := config.GetIgnoreConfiguredEndpoints(context.Background(), cfg.ConfigSources)
	if err == nil && ignored || strings.EqualFold(env.Get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"), "true") {
		return ""
	}
	return cmp.Or(env.Get("AWS_ENDPOINT_URL_S3"), env.Get("AWS_ENDPOINT_URL"))
}

// client returns one for the bucket's region. On AWS that need not be ours, so
// the first call asks; even a refusal names it.
func (b *bucket) client(ctx context.Context) (*s3.Client, error) {
	if c := b.located.Load(); c != nil {
		return c, nil
	}
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	var region string
	out, err := b.base.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.name})
	if err == nil {
		region = aws.ToString(out.BucketRegion)
	} else if status(err) != 0 {
		reply, _ := errors.AsType[*smithyhttp.ResponseError](err)
		region = reply.Response.Header.Get("X-Amz-Bucket-Region")
	} else {
		return nil, err
	}
	if region == "" && err != nil {
		return b.base, nil // The request itself will fail with a better message.
	}
	c := s3.New(b.base.Options(), func(o *s3.Options) { o.Region = cmp.Or(region, o.Region) })
	b.located.Store(c)
	return c, nil
}

// httpClient builds on the configured one, which carries AWS_CA_BUNDLE.
func (b *bucket) httpClient(configured aws.HTTPClient) aws.HTTPClient {
	client, ok := configured.(*awshttp.BuildableClient)
	if !ok {
		client = awshttp.NewBuildableClient()
	}
	return client.WithTransportOptions(func(t *http.Transport) {
		t.ForceAttemptHTTP2 = false // One transfer to a connection, so that a stall is seen.
		t.IdleConnTimeout = requestTimeout / 2
		t.DisableCompression = true
		t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: requestTimeout / 3}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &watchedConn{conn, b.timeout}, nil
		}
	}).Freeze()
}

// watchedConn fails when nothing has moved either way for its limit, however
// long a whole transfer takes.
type watchedConn struct {
	net.Conn
	limit time.Duration
}

func (c *watchedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.limit))
	return c.Conn.Read(p)
}

func (c *watchedConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		_ = c.SetDeadline(time.Now().Add(c.limit))
		var n int
		n, err = c.Conn.Write(p[written:min(written+64<<10, len(p))])
		written += n
	}
	return written, err
}
