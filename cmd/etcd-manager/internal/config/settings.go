package config

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"etcd-manager/internal/hook"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/volumes/providers"
)

// kind is the shape of a setting's value. Help shows it.
type kind string

const (
	kindBool     kind = "bool"
	kindText     kind = "string"
	kindPath     kind = "path"
	kindNumber   kind = "number"
	kindDuration kind = "duration"
	kindAddress  kind = "address"
	kindList     kind = "list"    // Separated by commas, and may repeat.
	kindRepeated kind = "repeats" // Never split: a tag may hold a comma.
)

func (k kind) many() bool { return k == kindList || k == kindRepeated }

// setting is one flag, which is also a key of the config file.
type setting struct {
	name     string
	kind     kind
	fallback string
	usage    string
	set      func(values []string) error
}

// group is a heading of the help and of the reference.
type group struct {
	title    string
	settings []setting
}

// one stores the value, if there is one.
func one[T any](field *T, parse func(string) (T, error)) func([]string) error {
	return func(values []string) (err error) {
		if len(values) > 0 {
			*field, err = parse(values[len(values)-1])
		}
		return err
	}
}

func each[T any](field *[]T, parse func(string) (T, error)) func([]string) error {
	return func(values []string) error {
		for _, s := range values {
			value, err := parse(s)
			if err != nil {
				return err
			}
			*field = append(*field, value)
		}
		return nil
	}
}

// processSettings are those that the clusters of one process must share.
func processSettings(d *Daemon) group {
	return group{"Process", []setting{
		{"state-dir", kindPath, DefaultStateDir, "Where the node notes its claim, its peers and the mounts of its data and store, and answers the other commands", one(&d.StateDir, parsePath)},
		{"etcd-manager-metrics-port", kindNumber, "0", "Port of /metrics, /healthz and /readyz, on all addresses; 0 turns it off", one(&d.MetricsPort, numberIn(0, 65535))},
		{"containerized", kindBool, "", "The host's root is at /rootfs: use its disk tools, and keep state, data and backups there", one(&d.Containerized, parseBool)},
		{"env-file", kindPath, "", "File of KEY=VALUE lines that are added to the environment", one(&d.EnvFile, parsePath)},
		{"log-format", kindText, "text", "Format of the log: text or json", one(&d.JSONLogs, parseLogFormat)},
		{"v", kindNumber, "0", "How much to log, as in klog", one(&d.Verbosity, numberIn(0, 1000))},
	}}
}

// clusterSettings are applied in this order, so --grpc-port precedes --join.
func clusterSettings(c *Cluster) []group {
	join := func(s string) (string, error) { return parseJoin(s, c.Port) }
	names := providers.Names(nil)
	last := len(names) - 1
	return []group{
		{"Cluster", []setting{
			{"cluster-name", kindText, "", "Name of the etcd cluster, such as etcd or etcd-events (required)", one(&c.Name, parseClusterName)},
			{"backup-store", kindText, "", "Directory or URL that holds this cluster's backups, spec and commands (required)", one(&c.BackupStore, parseText)},
			{"member-count", kindNumber, "", "Member count of the spec to write if the store has none", one(&c.InitialSpec.MemberCount, numberIn(1, model.MaxMembers))},
			{"etcd-version", kindText, "", "etcd version of that spec; none means the built-in etcd", one(&c.InitialSpec.EtcdVersion, parseVersion)},
			{"static-config", kindText, "", "JSON with etcdVersion and nodes, which replaces the stored spec; a directory store then has a folder for each cluster", one(&c.Static, parseStatic)},
			{"data-dir", kindPath, "", "Directory of the member's data, when there is no volume provider", one(&c.DataDir, parsePath)},
			{"etcd-dir", kindPath, "/opt", "Directory that holds etcd-vX.Y.Z/etcd", one(&c.EtcdDir, parsePath)},
			{"replace-after", kindDuration, "5m", "How long a voter must be gone before a spare takes its place", one(&c.ReplaceAfter, parseInterval)},
			{"auto-recover", kindBool, "", "Recover or restore unasked once every missing voter is known to be lost; this can lose writes", one(&c.AutoRecover, parseBool)},
			{"set-aside-retention", kindDuration, "7d", "How long to keep data directories that were set aside", one(&c.SetAsideRetention, parseInterval)},
		}},
		{"Network", []setting{
			{"address", kindAddress, "", "Address at which peers reach this node; 127.0.0.1 unless a provider supplies it", one(&c.Address, parseOwnAddress)},
			{"grpc-port", kindNumber, "8000", "Port on which the managers gossip and call each other", one(&c.Port, parsePort)},
			{"join", kindList, "", "Other managers, each as host:port, or as a host that uses our --grpc-port", each(&c.Join, join)},
			{"seeds-dir", kindPath, "", "Directory of files named by peers' addresses; " + defaultSeedsDir + " with the external provider", one(&c.SeedsDir, parsePath)},
			{"discovery-poll-interval", kindDuration, "60s", "Longest pause between searches for a missing peer", one(&c.PollInterval, parseInterval)},
			{"etcd-address", kindAddress, "0.0.0.0", "Address on which etcd listens; it replaces the host of each client and peer URL, but does not open a plain client URL on loopback while peers have TLS", one(&c.EtcdAddress, parseListenAddress)},
			{"client-urls", kindList, "https://__address__:4001", "etcd's client URLs; __address__ is this node's, and __name__ is the member's name plus --dns-suffix", each(&c.ClientTemplates, parseURL)},
			{"peer-urls", kindList, "https://__address__:2380", "etcd's peer URLs, with the same placeholders", each(&c.PeerTemplates, parseURL)},
			{"quarantine-client-urls", kindList, "https://__address__:8001", "Recorded for kOps' etcd-manager; nothing listens there", each(&c.QuarantineTemplates, parseURL)},
			{"listen-metrics-urls", kindList, "", "URLs of etcd's own metrics listener; a host that is localhost or one address is kept", each(&c.MetricsTemplates, parseURL)},
			{"dns-suffix", kindText, "", "Domain of the members' names, like .internal.example.k8s.local", one(&c.DNSSuffix, parseSuffix)},
			{"hosts-file", kindPath, "/etc/hosts", "File in which to publish the members' names; empty if real DNS has them", one(&c.HostsFile, parsePath)},
		}},
		{"Volumes", []setting{
			{"volume-provider", kindText, "", "Source of volumes: " + strings.Join(names[:last], ", ") + " or " + names[last], one(&c.Provider, parseProvider)},
			{"volume-tag", kindRepeated, "", "Whole tag that every volume of the cluster carries; where tags have values, a key alone takes any", each(&c.VolumeTags, parseTag)},
			{"volume-name-tag", kindText, "", "Whole tag of the volumes that this node may take; on aws, azure, gce and openstack, the key of the tag whose value names the member", one(&c.NameTag, parseTag)},
			{"volume-slot-tag", kindText, "", "Key of the tag whose value pairs a main and an events volume; without it their names do", one(&c.SlotTag, parseTag)},
			{"volume-follows-tag", kindRepeated, "", "Whole tag of the volume, attached here by another process, whose slot to take", each(&c.FollowsTags, parseTag)},
			{"volume-root", kindPath, "", "Folder of the local provider's volumes, or of the external provider's (" + defaultDisksDir + ")", one(&c.VolumeRoot, parsePath)},
			{"machine-name", kindText, "", "Name of this machine for the local provider; its address if not given", one(&c.MachineName, parseText)},
			{"mount-root", kindPath, "", "Where to mount volumes; /mnt/disks if that exists, else /mnt", one(&c.MountRoot, parsePath)},
			{"device-dir", kindPath, "/dev/disk", "Directory of udev's links to disks", one(&c.DeviceDir, parsePath)},
			{"format-unrecognised", kindBool, "", "Format a volume that has no known signature and yet is not blank", one(&c.FormatUnrecognised, parseBool)},
			{"private-network", kindText, "", "Private network whose addresses to use, if machines have several", one(&c.PrivateNetwork, parseText)},
			{"network-cidr", kindList, "", "Networks that choose among a machine's addresses", each(&c.NetworkCIDR, parsePrefix)},
			{"use-public-ip", kindBool, "", "Use the machines' public addresses", one(&c.UsePublicIP, parseBool)},
			{"metadata-url", kindText, "", "Base URL that replaces the cloud's metadata service", one(&c.MetadataURL, parseBaseURL)},
			{"cloud-api-url", kindText, "", "Scheme and host that replace those of the cloud's API", one(&c.CloudAPIURL, parseBaseURL)},
		}},
		{"Backups", []setting{
			{"backup-interval", kindDuration, "15m", "Time between snapshots", one(&c.BackupInterval, parseInterval)},
			{"hourly-backups-retention", kindDuration, "7d", "How long to keep one snapshot an hour", one(&c.HourlyRetention, parseDuration)},
			{"daily-backups-retention", kindDuration, "2y", "How long to keep one snapshot a day", one(&c.DailyRetention, parseDuration)},
			{"change-log-interval", kindDuration, "5s", "Time between writes of the change log; 0 turns it off", one(&c.ChangeLogInterval, parseDuration)},
			{"change-log-retention", kindDuration, "1d", "How long to keep the change log", one(&c.ChangeLogRetention, parseInterval)},
			{"backup-verify-interval", kindDuration, "24h", "Time between restore drills; 0 turns them off", one(&c.VerifyInterval, parseDuration)},
			{"backup-copy", kindRepeated, "", "Directory or URL of a copy of the store; the first's own endpoint and keys are in variables like BACKUP_COPY_1_S3_ENDPOINT", each(&c.Copies.Stores, parseCopy)},
			{"backup-copy-hourly-retention", kindDuration, "", "How long copies keep one snapshot an hour; as the store if this is absent", one(&c.Copies.HourlyRetention, optional(parseDuration))},
			{"backup-copy-daily-retention", kindDuration, "", "How long copies keep one snapshot a day; as the store if this is absent", one(&c.Copies.DailyRetention, optional(parseDuration))},
			{"backup-copy-log-retention", kindDuration, "", "How long copies keep the change log; as the store if this is absent", one(&c.Copies.LogRetention, optional(parseInterval))},
			{"backup-recipient", kindRepeated, "", "age or SSH public key to which backups are encrypted", each(&c.BackupRecipients, parseRecipient)},
			{"backup-identity-file", kindPath, "", "File of age private keys that decrypt backups", one(&c.BackupIdentityFile, parsePath)},
			{"backup-unencrypted", kindBool, "", "Write plain backups although there is an identity file, or the store's are encrypted", one(&c.BackupUnencrypted, parseBool)},
			{"backup-include", kindRepeated, "", "File or folder of the host to keep with the backups, encrypted; at most 8 MiB and 2,000 files in all", each(&c.BackupIncludes, parseInclude)},
		}},
		{"Hooks", []setting{
			{"heartbeat-url", kindText, "", "Secret URL that is called each minute while the cluster is healthy and its backups are fresh", one(&c.HeartbeatURL, hook.ParseURL)},
			{"notify-url", kindText, "", "Secret URL that gets JSON, as a Slack hook takes it, when the verdict changes or a repair runs", one(&c.NotifyURL, hook.ParseURL)},
		}},
		{"Certificates", []setting{
			{"pki-dir", kindPath, "/etc/kubernetes/pki/etcd-manager", "Directory of the three CAs, which init-pki creates", one(&c.PKIDir, parsePath)},
			{"cert-duration", kindDuration, "2y", "Lifetime of issued certificates", one(&c.CertDuration, parseInterval)},
			{"cert-min-time-left", kindDuration, "", "Reissue a certificate with less than this left; at half its life if this is absent, or is not less than the lifetime", one(&c.CertMinTimeLeft, parseDuration)},
			{"insecure", kindBool, "", "No TLS between managers", one(&c.Insecure, parseBool)},
			{"etcd-insecure", kindBool, "", "No TLS for etcd: https URLs become http", one(&c.EtcdInsecure, parseBool)},
		}},
		kubeadmSettings(c),
	}
}

// allGroups describes every setting. What it would set is thrown away.
func allGroups() []group {
	return append(clusterSettings(new(Cluster)), processSettings(new(Daemon)))
}

func flatten(groups ...group) (all []setting) {
	for _, g := range groups {
		all = append(all, g.settings...)
	}
	return all
}

// Flags are the daemon's flags. They are only checked by Load, so that a flag
// and a key of the file fail with the same words.
type Flags struct {
	file string
	line layer
}

// flagValue records one flag's arguments.
type flagValue struct {
	setting
	line layer
}

func (v flagValue) Type() string { return string(v.kind) }

func (v flagValue) String() string {
	if g, ok := v.line[v.name]; ok {
		return g.values[len(g.values)-1]
	}
	return v.fallback
}

func (v flagValue) Set(s string) error {
	values := []string{s}
	if v.kind.many() {
		values = append(v.line[v.name].values, s)
	}
	v.line[v.name] = given{values, "--" + v.name}
	return nil
}

// Bind adds the daemon's flags, and --config, to a set.
func Bind(set *pflag.FlagSet) *Flags {
	f := &Flags{line: layer{}}
	set.SortFlags = false
	set.StringVar(&f.file, "config", "", "YAML `file` with these flags' names as keys, and a list of clusters; flags win over it")
	for _, s := range flatten(allGroups()...) {
		if flag := set.VarPF(flagValue{s, f.line}, s.name, "", s.usage); s.kind == kindBool {
			flag.NoOptDefVal = "true"
		}
	}
	return f
}

// Locator is the flags that were given to say where the daemon is. Only is true if
// there are no others, so that the daemon's own settings are meant.
func (f *Flags) Locator() (l text.Locator, only bool) {
	only = true
	for name := range f.line {
		only = only && slices.Contains([]string{"cluster-name", "state-dir", "env-file", "v"}, name)
	}
	value := func(name string) string { return flagValue{setting{name: name}, f.line}.String() }
	return text.Locator{Cluster: value("cluster-name"), StateDir: value("state-dir"), Config: f.file, EnvFile: value("env-file"), Store: value("backup-store")}, only
}

// ForFile is the same flags with a config file, and with another --cluster-name or none.
func (f *Flags) ForFile(file, cluster string) *Flags {
	line := maps.Clone(f.line)
	delete(line, "cluster-name")
	if cluster != "" {
		line["cluster-name"] = given{[]string{cluster}, "--cluster-name"}
	}
	return &Flags{file: file, line: line}
}

// Fallback makes Load read file if it exists, and neither --config nor
// --cluster-name was given.
func (f *Flags) Fallback(file string) {
	if _, named := f.line["cluster-name"]; named || f.file != "" {
		return
	}
	if _, err := os.Stat(file); !os.IsNotExist(err) {
		f.file = file
	}
}
