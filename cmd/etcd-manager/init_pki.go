package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/internal/pki"
	"etcd-manager/internal/text"
)

func newInitPKICommand() *cobra.Command {
	var renew bool
	cmd := &cobra.Command{
		Use:   "init-pki DIR",
		Short: "Create the three CAs and a client certificate, or renew them",
		Long: `Create etcd-manager-ca, etcd-peers-ca and etcd-clients-ca, and client.crt with
client.key for etcd's clients. Files that exist are kept. Run it once for a
cluster, and copy the directory to every node as its --pki-dir.

With --renew, give client.crt two more years, and ten to each CA that ends within
90 days. Keys and names stay, so run it on each node, in any order.`,
		Example: `  etcd-manager init-pki /etc/kubernetes/pki/etcd-manager
  etcd-manager init-pki --renew /etc/kubernetes/pki/etcd-manager`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case args[0] == "":
				return usageError(errors.New("DIR is empty: name the directory for the CAs"))
			case renew:
				return renewPKI(cmd, args[0])
			}
			return initPKI(cmd, args[0])
		},
	}
	cmd.Flags().BoolVar(&renew, "renew", false, "Renew client.crt, and the CAs that end soon")
	return narrates(cmd)
}

func initPKI(cmd *cobra.Command, dir string) error {
	before, _ := os.ReadDir(dir) // Init says what is wrong with it.
	if err := pki.Init(dir); err != nil {
		return err
	}
	message := dir + " already has the CAs and a client certificate. Nothing was changed.\n"
	result := pkiResult{Dir: dir, Written: []string{}}
	after, _ := os.ReadDir(dir)
	for _, file := range after {
		if !slices.ContainsFunc(before, func(old os.DirEntry) bool { return old.Name() == file.Name() }) {
			result.Written = append(result.Written, file.Name())
		}
	}
	if len(result.Written) > 0 {
		message = "Created the CAs and a client certificate in " + dir + ".\nCopy it to every node as --pki-dir, and keep the keys secret.\n"
	}
	authority, problem := pki.Load(pki.Options{Dir: dir, Managers: true, Etcd: true})
	if problem == nil {
		problem = authority.Problem()
	}
	if problem != nil {
		message += "Warning: " + problem.Error() + "\n"
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text.CleanLines(message))
	return errors.Join(err, printResult(cmd, result))
}

func renewPKI(cmd *cobra.Command, dir string) error {
	done, err := pki.Renew(dir)
	var message strings.Builder
	result := pkiResult{Dir: dir, Written: []string{}}
	for _, r := range done {
		result.Written = append(result.Written, filepath.Base(r.File))
		fmt.Fprintf(&message, "Renewed %s until %s.\n", text.Clean(r.File), r.End.UTC().Format(time.DateOnly))
	}
	switch {
	case len(done) > 0:
		message.WriteString("The keys are the same. Do this on every node, and replace any copies that clients hold.\n")
	case err == nil:
		message.WriteString("There is no client.crt, and no CA ends within 90 days. Nothing was changed.\n")
	}
	if slices.ContainsFunc(done, func(r pki.Renewal) bool { return r.IsCA && r.Before.Before(time.Now()) }) {
		message.WriteString("A CA had expired, so restart this node's daemon, and etcd's clients.\n")
	} else if slices.ContainsFunc(done, func(r pki.Renewal) bool { return r.IsCA }) {
		message.WriteString("The members restart one at a time to load a renewed CA. Restart etcd's clients before the old one ends.\n")
	}
	_, printErr := io.WriteString(cmd.OutOrStdout(), message.String())
	return errors.Join(err, printErr, printResult(cmd, result))
}
