package openstackauth

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

const (
	// cloudConfig is where kOps writes a node's credentials, and hostRoot where its pod sees the node's files.
	cloudConfig = "/etc/kubernetes/cloud.config"
	hostRoot    = "/rootfs"
)

// Variables are those that lead to an OpenStack cloud.
func Variables() model.Variables {
	return model.Variables{
		Prefixes: []string{"OS_", "OPENSTACK_", "KOPS_OS_"},
		Keys:     []string{"OS_PASSWORD", "OS_APPLICATION_CREDENTIAL_SECRET", "OS_CLOUD", "OPENSTACK_CREDENTIAL_FILE", "OPENSTACK_CLOUD_CONFIG"},
	}
}

// source is one place of credentials. Its settings have no auth URL if it has none to give.
type source func(model.Env) (name string, s settings, err error)

// ForVolumes finds the provider's credentials. In kOps' pod the node's file comes first,
// since the variables there are the store's.
func ForVolumes(env model.Env) (Credentials, error) {
	return find(env, nil, fromCloudConfig(hostRoot), fromCloudsYAML, fromVariables, fromCloudConfig(""))
}

// ForStore finds the credentials for Swift.
func ForStore(env model.Env) (Credentials, error) {
	insecure := func(s settings) {
		if skip := env.Get("KOPS_OS_TLS_INSECURE_SKIP_VERIFY"); skip == "true" || skip == "1" {
			s["insecure"] = "true"
		}
	}
	return find(env, insecure, fromCloudsYAML, fromVariables, fromKopsFile, fromCloudConfig(hostRoot), fromCloudConfig(""))
}

// find takes the first source that is whole. kOps may pass an auth URL without a secret.
func find(env model.Env, adjust func(settings), sources ...source) (Credentials, error) {
	var incomplete error
	for _, from := range sources {
		name, s, err := from(env)
		if err != nil {
			return Credentials{}, errors.Join(incomplete, fmt.Errorf("reading OpenStack's credentials: %w", err))
		}
		if s["auth_url"] == "" {
			continue
		}
		for _, key := range []string{"region_name", "interface", "cacert"} {
			if value := env.Get(variable(key)); value != "" && s[key] == "" {
				s[key] = value
			}
		}
		if adjust != nil {
			adjust(s)
		}
		c, err := newCredentials(name, s)
		if err == nil || s["password"]+s["application_credential_secret"] != "" {
			return c, err
		}
		if incomplete == nil {
			incomplete = absent{err}
		}
	}
	if incomplete != nil {
		return Credentials{}, incomplete
	}
	return Credentials{}, absent{errors.New("found no OpenStack credentials: set OS_AUTH_URL, OS_APPLICATION_CREDENTIAL_ID and OS_APPLICATION_CREDENTIAL_SECRET, " +
		"or OS_CLOUD, or name a cloud.config in OPENSTACK_CLOUD_CONFIG")}
}

type absent struct{ error }

// IsAbsent tells credentials that are not there from those that are malformed.
func IsAbsent(err error) bool { return errors.As(err, new(absent)) || errors.Is(err, fs.ErrNotExist) }

func variable(key string) string { return "OS_" + strings.ToUpper(key) }

func fromVariables(env model.Env) (string, settings, error) {
	s := settings{}
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		if key, ok := strings.CutPrefix(name, "OS_"); ok {
			s[strings.ToLower(key)] = env.Get(name)
		}
	}
	s["user_id"] = cmp.Or(s["user_id"], s["userid"]) // The second is gophercloud's spelling.
	return "the OS_ variables", s, nil
}

// fromCloudConfig reads the file of Kubernetes' OpenStack provider, as seen under a root.
func fromCloudConfig(root string) source {
	return func(env model.Env) (string, settings, error) {
		path, sections, err := readINI(env.Get("OPENSTACK_CLOUD_CONFIG"), root+cloudConfig)
		if sections["global"] == nil {
			return path, nil, err
		}
		s := sections["global"]
		s["region_name"], s["cacert"], s["root"] = s["region"], s["ca_file"], root
		s["interface"], s["insecure"] = s["os_endpoint_type"], s["tls_insecure"]
		s["ignore_volume_az"] = sections["blockstorage"]["ignore_volume_az"]
		return path, s, nil
	}
}

// fromKopsFile reads the file in which the kops command looks.
func fromKopsFile(env model.Env) (string, settings, error) {
	path, sections, err := readINI(env.Get("OPENSTACK_CREDENTIAL_FILE"), inHome(env, ".openstack/config"))
	if sections["default"] == nil {
		return path, nil, err
	}
	s, swift := sections["default"], sections["swift"]
	s["auth_url"], s["username"], s["region_name"] = s["identity"], s["user"], sections["global"]["region"]
	if s["region_name"] == "" {
		s["region_name"], s["interface"] = swift["region"], swift["availability"]
		s["swift_type"], s["swift_name"] = swift["service_type"], swift["service_name"]
	}
	return path, s, nil
}

func inHome(env model.Env, path string) string {
	if env.Get("HOME") == "" {
		return ""
	}
	return filepath.Join(env.Get("HOME"), path)
}

// fromCloudsYAML reads the cloud that OS_CLOUD names, with what secure.yaml and the variables add.
func fromCloudsYAML(env model.Env) (string, settings, error) {
	name := env.Get("OS_CLOUD")
	if name == "" {
		return "", nil, nil
	}
	usual := func(file string) []string {
		return []string{file, inHome(env, ".config/openstack/"+file), "/etc/openstack/" + file}
	}
	path, cloud, err := readCloud(name, env.Get("OS_CLIENT_CONFIG_FILE"), usual("clouds.yaml"))
	if err != nil {
		return "", nil, err
	}
	if cloud["auth_url"] == "" {
		return "", nil, fmt.Errorf("OS_CLOUD is %.80q, and no clouds.yaml gives that cloud an auth_url: correct it, or set OS_CLIENT_CONFIG_FILE", name)
	}
	// gophercloud looks beside clouds.yaml, and the openstack command in the usual places.
	beside := filepath.Join(filepath.Dir(path), "secure.yaml")
	_, secure, err := readCloud(name, env.Get("OS_CLIENT_SECURE_FILE"), append([]string{beside}, usual("secure.yaml")...))
	s := settings{"password": env.Get("OS_PASSWORD")} // The dashboard's file leaves it out.
	maps.Copy(s, cloud)
	maps.Copy(s, secure)
	if strings.EqualFold(s["verify"], "false") {
		s["insecure"] = "true"
	}
	return path, s, err
}

func readCloud(name, given string, usual []string) (path string, s settings, err error) {
	path, data, err := readFirst(given, usual...)
	if err != nil {
		return path, nil, err
	}
	var file struct {
		Clouds map[string]struct {
			Auth  map[string]yaml.Node
			Other map[string]yaml.Node `yaml:",inline"`
		}
	}
	if yaml.Unmarshal(data, &file) != nil {
		return path, nil, fmt.Errorf("%s is not a YAML file of clouds", path) // The cause may quote a secret.
	}
	s = settings{}
	for _, values := range []map[string]yaml.Node{file.Clouds[name].Other, file.Clouds[name].Auth} {
		for key, node := range values {
			var value string
			if node.Decode(&value) == nil { // Lists and maps are of no use here.
				s[key] = value
			}
		}
	}
	return path, s, nil
}

// readFirst reads the file that was given, or else the first of the usual ones that exists, if any does.
func readFirst(given string, usual ...string) (path string, data []byte, err error) {
	if given != "" {
		data, err = fsutil.ReadText(given, fsutil.MaxKeyFile)
		return given, data, err
	}
	for _, path := range slices.DeleteFunc(usual, func(path string) bool { return path == "" }) {
		if data, err := fsutil.ReadText(path, fsutil.MaxKeyFile); !errors.Is(err, fs.ErrNotExist) {
			return path, data, err
		}
	}
	return "", nil, nil
}
