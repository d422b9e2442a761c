package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"etcd-manager/internal/text"
)

// unknownCommand says what may have been meant. A guess is never a command that can destroy:
// those are the ones that have --yes.
func unknownCommand(parent *cobra.Command, name string) error {
	if hint := habit(strings.ToLower(name)); hint != "" && !parent.HasParent() {
		return fmt.Errorf("unknown command %.64q: %s", name, hint)
	}
	var names []string
	harmless := map[string]bool{}
	for _, child := range parent.Commands() {
		names, harmless[child.Name()] = append(names, child.Name()), child.Flags().Lookup("yes") == nil && child.Name() != "delete-command"
	}
	if near := text.Nearest(name, names); harmless[near] {
		return fmt.Errorf("unknown command %.64q: did you mean `%s %s`?", name, parent.CommandPath(), near)
	}
	return fmt.Errorf("unknown command %.64q: `%s --help` lists the commands", name, parent.CommandPath())
}

// habit answers the words that other programs have taught people.
func habit(word string) string {
	switch word {
	case "restart", "reload", "stop":
		return fmt.Sprintf("the daemon is run by systemd or the kubelet, and etcd by the daemon. On one node at a time, run `etcd-manager can-stop --wait` and then `systemctl %s etcd-manager`, or stop its container",
			strings.Replace(word, "reload", "restart", 1))
	case "start":
		return "`systemctl start etcd-manager` starts the daemon, and `etcd-manager run` runs it in the foreground"
	case "health", "members", "member":
		return "`etcd-manager status` shows the members and their health"
	case "snapshot":
		return "`etcd-manager backup --wait` takes a snapshot"
	case "restore":
		return "`etcd-manager help restore-objects` explains how to put single objects back, and `etcd-manager help restore-backup` the whole cluster"
	}
	return ""
}
