package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/cmd/etcd-manager/internal/browse"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/kube"
	"etcd-manager/internal/text"
)

// whatHelp explains WHAT, for each command that takes it.
const whatHelp = `WHAT is as in kubectl (secret/db -n shop, deploy/web, configmaps), or -n alone for
a namespace and all in it, or an etcd key that starts with /, or --prefix.`

// whatFlags name objects or keys, and the files that open them.
type whatFlags struct {
	query                                      kube.Query
	etcdPrefix, encryptionConfig, identityFile string
}

func (w *whatFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&w.query.Namespace, "namespace", "n", "", "The `namespace` of the objects; alone, it and all in it")
	flags.StringVar(&w.query.Prefix, "prefix", "", "Every etcd key that starts with this `text`")
	flags.StringVar(&w.etcdPrefix, "etcd-prefix", kube.DefaultPrefix, "The `prefix` that the API server has as its --etcd-prefix")
	flags.StringVar(&w.encryptionConfig, "encryption-config", "", "The API server's EncryptionConfiguration `file`, which opens values that are encrypted at rest")
	bindIdentityFile(cmd, &w.identityFile)
}

// given reports whether anything was named.
func (w *whatFlags) given(args []string) bool {
	return len(args) > 0 || w.query.Namespace != "" || w.query.Prefix != ""
}

// open lists the store. Reads show their progress on a terminal, which done clears.
func (w *whatFlags) open(cmd *cobra.Command, g *globals, args []string) (b *browse.Browser, done func(), err error) {
	bar, drawn := newProgressBar(cmd.ErrOrStderr()), false
	done = func() {
		if drawn { // Or it would wipe an answer's last line.
			bar.clear()
		}
		drawn = false
	}
	b = &browse.Browser{Catalog: kube.NewCatalog(w.etcdPrefix), Query: w.query, Note: func(note string) {
		done()
		g.say(cmd.ErrOrStderr(), note)
	}}
	b.Query.Args = args
	for _, name := range []string{"namespace", "prefix", "etcd-prefix", "encryption-config", "backup-identity-file"} {
		switch f := cmd.Flag(name); {
		case f == nil || !f.Changed:
		case f.Value.String() == "": // A script's unset variable must not select everything.
			return nil, done, usageError(fmt.Errorf("--%s is missing its value: give one, or leave the flag out", name))
		case name != "namespace" && name != "prefix":
			b.Flags = append(b.Flags, "--"+name, text.ShellQuote(f.Value.String()))
		}
	}
	if _, err := b.Catalog.Select(b.Query); err != nil && !errors.Is(err, kube.ErrUnknownResource) {
		return nil, done, usageError(err)
	}
	keyFile, err := g.stdin.file(cmd, "--encryption-config", w.encryptionConfig, fsutil.MaxKeyFile)
	if err != nil {
		return nil, done, err
	}
	if b.Viewer.Keyring, err = readKeyring(keyFile); err != nil {
		return nil, done, usageError(err)
	}
	if _, err := g.openStore(cmd); err != nil {
		return nil, done, err
	}
	if b.Repository, err = g.openBackups(cmd, backup.Encryption{IdentityFile: g.identityFile(cmd, w.identityFile)}); err != nil {
		return nil, done, err
	}
	b.Timeline, err = history.Open(cmd.Context(), b.Repository, history.Options{TempDir: roomyTempDir(), Progress: func(percent int) {
		if percent == 100 {
			done()
		} else if drawn = bar.columns > 0; drawn {
			bar.show(operator.Progress{Percent: percent, Message: "reading the backups"})
		}
	}})
	return b, done, g.orNoStore(cmd, err)
}

func readKeyring(path string) (*kube.Keyring, error) {
	if path == "" {
		return nil, nil
	}
	if strings.Contains(path, "\n") {
		return nil, errors.New("--encryption-config holds a file's content, not its path: name the file")
	}
	file, err := fsutil.ReadFile(path, fsutil.MaxKeyFile)
	if err != nil {
		return nil, fmt.Errorf("reading --encryption-config: %w", err)
	}
	keyring, err := kube.ParseEncryptionConfig(file)
	if err != nil {
		return nil, fmt.Errorf("--encryption-config %s: %w", path, err)
	}
	return keyring, nil
}

// roomyTempDir prefers /var/tmp, which is on a disk where /tmp may be memory.
func roomyTempDir() string {
	const onDisk = "/var/tmp"
	if os.Getenv("TMPDIR") == "" && unix.Access(onDisk, unix.W_OK) == nil {
		return onDisk
	}
	return os.TempDir()
}

// momentFlags name a state to read.
type momentFlags struct{ backup.Request }

// bind adds the flags of a side, which is "to" or "from".
func (m *momentFlags) bind(cmd *cobra.Command, side string) {
	help := map[string]string{"to": "Take the state at", "from": "Start from the state at"}[side]
	bindMoment(cmd, &m.Request, side, help)
	cmd.Flags().StringVar(&m.Name, side+"-backup", "", help+" the backup of this `name`, or at a time or revision of its log")
	earlier := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case m.ToRevision != 0 && !m.ToTime.IsZero():
			return usageError(fmt.Errorf("give --%s-time or --%[1]s-revision, not both", side))
		case cmd.Flag(side+"-backup").Changed && strings.TrimSpace(m.Name) == "":
			return usageError(fmt.Errorf("--%s-backup is missing its value: give one, or leave the flag out", side))
		case earlier != nil:
			return earlier(cmd, args)
		}
		return nil
	}
}

func (m *momentFlags) given() bool { return m.Name != "" || m.ToRevision != 0 || !m.ToTime.IsZero() }
