package aws

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"etcd-manager/internal/awsauth"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const apiVersion = "2016-11-15"

// ec2 is the API of one region.
type ec2 struct {
	api         kit.REST
	region      string
	credentials aws.CredentialsProvider
}

// newEC2 loads the credentials' chain anew, since a role is assumed in the region.
func newEC2(ctx context.Context, o volumes.Settings, region string) (*ec2, error) {
	cfg, _, err := awsauth.Load(o.Env, metadataOptions(o), config.WithRegion(region))
	if err != nil {
		return nil, fmt.Errorf("reading the AWS_ variables and files: %w", err)
	}
	base, err := chosenEndpoint(o, cfg)
	if err == nil && base == "" {
		base, err = regionalEndpoint(ctx, o, cfg)
	}
	caller := kit.NewCaller(o)
	caller.Explain = explain
	caller.Throttled = func(_ int, body []byte) bool {
		code, _ := refusal(body)
		return code == "RequestLimitExceeded" || strings.HasPrefix(code, "Throttling")
	}
	return &ec2{kit.REST{Caller: caller, Client: kit.APIClient(o, "", trusted(cfg)), Base: base, Refusal: refusal}, region, cfg.Credentials}, err
}

// trusted has the roots of AWS_CA_BUNDLE, if that is set.
func trusted(cfg aws.Config) *tls.Config {
	if client, ok := cfg.HTTPClient.(*awshttp.BuildableClient); ok {
		if configured := client.GetTransport().TLSClientConfig; configured != nil {
			return &tls.Config{RootCAs: configured.RootCAs}
		}
	}
	return nil
}

// chosenEndpoint is empty unless a setting names one.
func chosenEndpoint(o volumes.Settings, cfg aws.Config) (string, error) {
	if o.APIURL != "" {
		return kit.Override("", o.APIURL, "--cloud-api-url")
	}
	return kit.Override("", awsauth.Endpoint(cfg, o.Env, "EC2"), "AWS_ENDPOINT_URL_EC2, or else AWS_ENDPOINT_URL,")
}

// regionalEndpoint borrows the rules of STS, whose hosts differ from EC2's only in their
// first word. That way the SDK keeps the list of partitions.
func regionalEndpoint(ctx context.Context, o volumes.Settings, cfg aws.Config) (string, error) {
	found, err := sts.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, sts.EndpointParameters{
		Region:       &cfg.Region,
		UseFIPS:      new(awsauth.Switch(o.Env, "AWS_USE_FIPS_ENDPOINT").Bool()),
		UseDualStack: new(awsauth.Switch(o.Env, "AWS_USE_DUALSTACK_ENDPOINT").Bool()),
	})
	if err != nil {
		return "", fmt.Errorf("finding EC2's endpoint in %s: %w; set --cloud-api-url", cfg.Region, err)
	}
	return "https://ec2" + strings.TrimPrefix(found.URI.Host, "sts"), nil
}

// call makes a request, each of which is safe to repeat.
func call[Reply any](ctx context.Context, c *ec2, action string, form url.Values) (reply Reply, err error) {
	keys, err := c.credentials.Retrieve(ctx)
	if err != nil {
		return reply, fmt.Errorf("found no AWS credentials: give this instance an IAM role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (%w)", err)
	}
	api := c.api
	api.Caller.Secrets.Add(keys.SecretAccessKey, keys.SessionToken)
	api.Authorize = func(r *http.Request, body []byte) error {
		sum := sha256.Sum256(body)
		return v4.NewSigner().SignHTTP(r.Context(), keys, r, hex.EncodeToString(sum[:]), "ec2", c.region, time.Now())
	}
	form.Set("Action", action)
	form.Set("Version", apiVersion)
	reply, err = kit.XML[Reply](ctx, api, kit.Request{Operation: action, Method: http.MethodPost, Path: "/", Form: form})
	if cache, ok := c.credentials.(awsauth.Keys); ok && badCredentials(err) {
		cache.Invalidate() // The role may have changed.
	}
	return reply, err
}

func refusal(body []byte) (code, message string) {
	var reply struct {
		Code    string `xml:"Errors>Error>Code"`
		Message string `xml:"Errors>Error>Message"`
	}
	if xml.Unmarshal(body, &reply) != nil {
		return "", ""
	}
	return strings.TrimPrefix(reply.Code, "Client."), reply.Message
}

func badCredentials(err error) bool {
	switch kit.Refused(err).Code {
	case "AuthFailure", "RequestExpired", "ExpiredToken", "InvalidClientTokenId", "SignatureDoesNotMatch":
		return true
	}
	return false
}

func explain(action string, err error) error {
	var fix string
	switch refused := kit.Refused(err); {
	case badCredentials(err):
		fix = "the credentials are wrong or expired, or the clock is: check the instance's role, AWS_ACCESS_KEY_ID and the time"
	case refused.Code == "UnauthorizedOperation":
		// The message differs each time, and so would be logged each time.
		err = kit.Reword(err, refused.Code)
		fix = "allow ec2:" + action + " to this instance's role or key"
		if action == "AttachVolume" {
			fix += ", on both the volume and the instance; kOps' policy wants the tags KubernetesCluster and k8s.io/role/master=1 on both"
		}
	case refused.Code == "InvalidVolume.ZoneMismatch":
		fix = "start this instance in the volume's zone"
	case refused.Code == "AttachmentLimitExceeded":
		fix = "detach another volume, or use a larger instance type"
	case refused.Code == "CustomerKeyHasBeenRevoked":
		fix = "enable the volume's KMS key, and let this instance's role use it (kms:CreateGrant, kms:Decrypt)"
	}
	return kit.Reword(err, strings.TrimSuffix(fmt.Sprintf("EC2 %s: %v; %s", action, err, fix), "; "))
}
