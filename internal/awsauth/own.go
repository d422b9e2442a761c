package awsauth

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// loadConfig leaves the SDK's loader out for a store with variables of its own. That loader
// reads the process's endpoint, keys and profile, which are another store's.
func loadConfig(env model.Env, options []func(*config.LoadOptions) error) (cfg aws.Config, err error) {
	if env.Get(model.OwnVariables) == "" {
		return config.LoadDefaultConfig(context.Background(), options...)
	}
	var o config.LoadOptions
	for _, option := range options {
		if err := option(&o); err != nil {
			return cfg, err
		}
	}
	var profile config.SharedConfig
	if o.Credentials == nil && env.Get("AWS_PROFILE") != "" {
		if profile, err = profileWithKeys(env); err != nil {
			return cfg, err
		}
		o.Credentials = credentials.StaticCredentialsProvider{Value: profile.Credentials}
	}
	if o.Credentials == nil {
		if env.Get("AWS_ACCESS_KEY_ID") != "" {
			return cfg, errors.New("AWS_ACCESS_KEY_ID is set without AWS_SECRET_ACCESS_KEY: set both")
		}
		o.Credentials = ec2rolecreds.New(o.EC2RoleCredentialOptions)
	}
	cfg = aws.Config{
		Region: cmp.Or(o.Region, profile.Region, o.DefaultRegion), Credentials: aws.NewCredentialsCache(o.Credentials),
		Logger: o.Logger, DefaultsMode: aws.DefaultsModeLegacy,
	}
	if bundle := env.Get("AWS_CA_BUNDLE"); bundle != "" {
		cfg.HTTPClient, err = clientTrusting(bundle)
	}
	return cfg, err
}

func profileWithKeys(env model.Env) (config.SharedConfig, error) {
	name := env.Get("AWS_PROFILE")
	profile, err := config.LoadSharedConfigProfile(context.Background(), name, func(o *config.LoadSharedConfigOptions) {
		o.ConfigFiles = []string{cmp.Or(env.Get("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename())}
		o.CredentialsFiles = []string{cmp.Or(env.Get("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename())}
	})
	if err == nil && (!profile.Credentials.HasKeys() || profile.RoleARN != "") {
		err = fmt.Errorf("the profile %.80q has no keys of its own: give those that `aws configure export-credentials --format env` prints for it", name)
	}
	return profile, err
}

func clientTrusting(bundle string) (aws.HTTPClient, error) {
	pem, err := fsutil.ReadText(bundle, fsutil.MaxKeyFile)
	if err != nil {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("AWS_CA_BUNDLE: %s holds no certificate in PEM form", bundle)
	}
	return awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}
	}), nil
}
