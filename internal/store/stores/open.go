// Package stores is the one table of the kinds of store.
package stores

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"etcd-manager/internal/model"
	"etcd-manager/internal/openstackauth"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/azureblob"
	"etcd-manager/internal/store/directory"
	"etcd-manager/internal/store/gcs"
	"etcd-manager/internal/store/s3"
	"etcd-manager/internal/store/swift"
)

// kind is a package that keeps a store, and the URL schemes that lead to it.
type kind struct {
	schemes []string
	// open takes what follows "scheme://". Its errors never quote a password.
	open      func(scheme, rest string, env model.Env) (store.Store, error)
	variables model.Variables
	// accessFix is what doctor advises when the store cannot be read.
	accessFix string
}

func kinds() []kind {
	return []kind{
		{[]string{"file"}, func(_, path string, _ model.Env) (store.Store, error) { return directory.Open(path) }, model.Variables{}, "make it a directory that this user can read and write"},
		{[]string{"s3", "scw", "sos", "do", "hos", "linode"}, s3.Open, model.Variables{
			Prefixes: []string{"S3_", "AWS_", "KOPS_STATE_S3_"}, Keys: []string{"S3_ACCESS_KEY_ID", "AWS_ACCESS_KEY_ID", "AWS_PROFILE"},
		}, "create the bucket, and give a role or a key (S3_ENDPOINT, S3_REGION, S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY) that may list, read, write and delete"},
		{[]string{"gs"}, gcs.Open, model.Variables{
			Prefixes: []string{"GOOGLE_", "GCE_METADATA_", "CLOUDSDK_", "STORAGE_EMULATOR_"}, Keys: []string{"GOOGLE_APPLICATION_CREDENTIALS", "STORAGE_EMULATOR_HOST"},
		}, "create the bucket, and grant roles/storage.objectAdmin on it to this machine's service account, or that of GOOGLE_APPLICATION_CREDENTIALS"},
		{[]string{"azureblob"}, azureblob.Open, model.Variables{
			Prefixes: []string{"AZURE_", "IDENTITY_ENDPOINT", "IDENTITY_HEADER"},
			Keys:     []string{"AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN", "AZURE_CLIENT_ID"},
		}, "create the container, and give this machine's identity the role Storage Blob Data Contributor, or set AZURE_STORAGE_KEY"},
		{[]string{"swift"}, swift.Open, openstackauth.Variables(), "create the container, and set the OS_ variables to a user with a role that Swift accepts"},
	}
}

// KindOf is the first scheme of the kind that a scheme leads to, or empty.
func KindOf(scheme string) string {
	if k, ok := kindOf(scheme); ok {
		return k.schemes[0]
	}
	return ""
}

// kindOf gives the directory's kind, and false, for what is no scheme of ours.
func kindOf(scheme string) (kind, bool) {
	i := slices.IndexFunc(kinds(), func(k kind) bool { return slices.Contains(k.schemes, strings.ToLower(strings.TrimSpace(scheme))) })
	return kinds()[max(i, 0)], i >= 0
}

// AccessFix says how to get access to the store at a URL or path.
func AccessFix(location string) string {
	scheme, _, _ := strings.Cut(location, "://")
	k, _ := kindOf(scheme)
	return k.accessFix
}

// Variables lists those of each kind.
func Variables() (all []model.Variables) {
	for _, k := range kinds() {
		all = append(all, k.variables)
	}
	return all
}

var schemePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]{0,30}):(/*)`)

// Open returns the store at a URL or path. Its endpoint and keys come from env. It
// neither writes nor uses the network.
func Open(location string, env model.Env) (store.Store, error) {
	location = strings.TrimSpace(location)
	switch {
	case location == "":
		return nil, errors.New("no backup store was given: set --backup-store to a directory or a URL such as s3://bucket/path")
	case len(location) > store.MaxKeyLength || strings.ContainsFunc(location, unicode.IsControl):
		return nil, fmt.Errorf("the backup store's URL must be one line of at most %d bytes", store.MaxKeyLength)
	}
	match := schemePattern.FindStringSubmatch(location)
	if match == nil {
		return directory.Open(location)
	}
	// Errors quote only the scheme, since the rest may hold a password.
	scheme, slashes := strings.ToLower(match[1]), len(match[2])
	k, known := kindOf(scheme)
	switch {
	case !known:
		return nil, fmt.Errorf("backup store scheme %q is not supported: the schemes are %s", scheme, schemeList())
	case scheme == "file" && slashes < 3:
		return nil, errors.New("a file URL takes three slashes and an absolute path: write file:///path/to/backups")
	case scheme != "file" && slashes != 2:
		return nil, fmt.Errorf("the backup store's URL is malformed: write %s://bucket/path", scheme)
	}
	return k.open(scheme, location[len(scheme+"://"):], env)
}

func schemeList() string {
	var all []string
	for _, k := range kinds() {
		all = append(all, k.schemes...)
	}
	list := strings.Join(all[:len(all)-1], ", ") + " and " + all[len(all)-1]
	return strings.Replace(list, "file", "file (or a bare path)", 1)
}
