package plan_test

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"etcd-manager/internal/model"
)

// do applies one line of a script: a fault, a repair, or an operator's command.
// Random runs use the same lines, so their traces read like scenarios.
func (w *world) do(line string) {
	w.logf("> %s", line)
	words := strings.Fields(line)
	verb, args := words[0], words[1:]
	var nodes []*node
	for _, a := range args {
		if n := w.node(model.Name(a)); n != nil {
			nodes = append(nodes, n)
		}
	}
	w.counts["do "+verb]++
	if w.operate(verb, args) {
		return
	}
	w.upsets++
	if w.disturb(verb, args, nodes) {
		return
	}
	if len(nodes) == 0 {
		panic("unknown verb or node: " + line)
	}
	for _, n := range nodes {
		w.strike(verb, n, args)
	}
}

func number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		panic(err)
	}
	return n
}

func names(words []string) (all []model.Name) {
	for _, word := range words {
		if !strings.HasPrefix(word, "--") {
			all = append(all, model.Name(word))
		}
	}
	return all
}

// operate does what an operator or a client can.
func (w *world) operate(verb string, args []string) bool {
	switch kind := model.CommandKind(verb); verb {
	case "add":
		for _, zone := range args {
			w.boot(w.addNode(zone))
		}
	case "count":
		w.store.spec.MemberCount = number(args[0])
	case "version":
		w.store.spec.EtcdVersion = version(args[0])
	case "pause", "resume":
		w.store.paused = verb == "pause"
	case "auto-recover":
		w.policy.AutoRecover = true
	case "address-urls":
		w.addressURLs = true
	case "no-provider":
		w.noProvider = true
	case "unlist-deleted":
		w.unlisted = len(w.nodes) - len(w.existing())
	case "installed":
		w.binaries = binaries(args...)
	case "change-ca":
		w.trust++
	case "write":
		w.write()
	case "withdraw":
		w.store.queue = nil
	case "restore-backup":
		if args[0] == "latest" {
			args[0] = w.store.resolveLatest()
		}
		w.ask(model.Command{Kind: kind, Restore: model.RestorePoint{Backup: args[0]}, Lost: names(args[1:]), LostAll: slices.Contains(args, "--lost-all")})
	case "keep-backup":
		w.ask(model.Command{Kind: kind, Keep: "kept"})
	case "restore-to-time":
		w.ask(model.Command{Kind: model.CommandRestore, Restore: model.RestorePoint{Backup: w.store.newestBackup(), Until: w.now}})
	case "log": // The leader's writes reach the store.
		if n := w.leader(); n != nil && !w.store.down {
			w.backUp(n, n.disk.data.committed)
		}
	case "hours":
		w.now = w.now.Add(time.Duration(number(args[0])) * time.Hour)
	case "recover", "reset":
		w.ask(model.Command{Kind: kind, Lost: names(args), SurvivorOnly: slices.Contains(args, "--survivor-only")})
	case "backup", "defrag", "replace-member", "move-leader":
		w.ask(model.Command{Kind: kind, Members: names(args)})
	case "remove-members":
		w.ask(model.Command{Kind: kind, MemberCount: number(args[0]), Members: names(args[1:])})
	case "fill": // With history, up to so many MiB.
		w.fill(int64(number(args[0]))*mib, w.newest.live)
	case "live": // With so many MiB of keys. If there were more, their history stays.
		w.fill(int64(number(args[0]))*mib, int64(number(args[0]))*mib)
	case "compact": // The command, or another client's compaction down to so many MiB.
		if len(args) == 0 {
			w.ask(model.Command{Kind: kind})
			break
		}
		g := w.newest
		g.inUse, g.live, g.compacted = int64(number(args[0]))*mib, int64(number(args[0]))*mib, g.committed.revision
	case "quota": // In MiB.
		w.store.quota = int64(number(args[0])) * mib
	default:
		return false
	}
	return true
}

// disturb changes the network, the store or the cloud.
func (w *world) disturb(verb string, args []string, nodes []*node) bool {
	switch verb {
	case "isolate", "isolate-managers", "mute":
		for _, a := range nodes {
			for _, b := range filter(w.nodes, func(n *node) bool { return !slices.Contains(nodes, n) }) {
				c := cut{managers: true, etcd: verb != "isolate-managers"}
				w.cuts[link{a, b}] = c
				if verb != "mute" {
					w.cuts[link{b, a}] = c
				}
			}
		}
	case "heal":
		clear(w.cuts)
	case "cloud":
		w.cloudDown = args[0] == "down"
	case "store":
		w.changeStore(args[0])
	case "upstream":
		w.adoptUpstream(nodes)
	default:
		return false
	}
	return true
}

func (w *world) changeStore(how string) {
	switch s := w.store; how {
	case "down", "up":
		s.down, s.failed = how == "down", w.now
	case "emptied":
		s.empty()
	case "has-marker":
		s.marker = true
	case "has-backup":
		s.backUp("", &entry{revision: 5000})
	case "of-the-release":
		s.owner = ""
	case "denies-backups":
		s.backupsDenied = true
	case "of-events":
		s.owner = "events"
	case "has-record":
		s.records[1] = &model.Generation{Token: "other", Origin: model.FromNothing}
	default:
		panic("unknown change to the store: " + how)
	}
}

// strike does something to one node.
func (w *world) strike(verb string, n *node, args []string) {
	switch d := n.disk.data; verb {
	case "crash":
		n.crash()
	case "start":
		w.boot(n)
	case "wipe", "delete":
		n.crash()
		n.disk, n.image, n.unborn, n.deleted = disk{state: model.State{Disk: model.DiskID(w.fresh("disk"))}}, nil, nil, n.deleted || verb == "delete"
	case "lose-data":
		n.crash()
		n.disk.data = nil
	case "lose-state":
		n.crash()
		n.disk.state = model.State{Disk: model.DiskID(w.fresh("disk"))}
	case "damage-state":
		n.crash()
		n.disk.state.Disk = model.DiskID(w.fresh("disk"))
		if n.disk.state.Membership != nil {
			n.disk.state.Fault = model.FaultStateLost
		}
	case "older":
		n.older = true
	case "refuse", "admit":
		n.etcd.refuses = verb == "refuse"
	case "work", "end-work":
		n.etcd.working = verb == "work"
	case "hand-back": // kOps' etcd-manager takes the member over.
		n.manager = nil
	case "mend-data":
		d.corrupt = false
	case "corrupt":
		n.crash()
		if d != nil {
			d.corrupt = true
		}
	case "diverge":
		d.diverged = true
	case "image":
		n.image = n.disk.clone()
	case "roll-back":
		n.crash()
		n.disk = *n.image.clone()
		if n.disk.data != nil {
			n.disk.data.rolledBack = true
		}
	case "move":
		n.crash()
		n.address += 20
	case "stale-link":
		if n.etcd != nil {
			n.etcd.staleLink = true
		}
	case "hang":
		if n.etcd != nil {
			n.etcd.hung = true
		}
	case "break-etcd":
		n.broken, n.etcd = true, nil
	case "mend-etcd":
		n.broken = false
	case "free": // MiB of disk.
		n.free = int64(number(args[0])) * mib
	case "sync": // Milliseconds.
		n.sync = time.Duration(number(args[0])) * time.Millisecond
	case "binaries":
		n.binaries = binaries(args[1:]...)
	default:
		panic("unknown verb: " + verb)
	}
	if d := n.disk.data; verb == "roll-back" && d != nil {
		w.excuse(d.group)
	}
}

// excuse stops expecting the entries that a rolled-back voter took from their
// majority. See the fault model.
func (w *world) excuse(g *group) {
	for g.acked.prev != nil && !g.committed.quorumAmong(filter(w.nodes, func(n *node) bool {
		return n.disk.data != nil && n.disk.data.group == g && n.disk.data.last.holds(g.acked)
	})) {
		g.acked = g.acked.prev
	}
}

// adoptUpstream puts the nodes under kOps' etcd-manager, as one cluster. Each has
// the state that ours derives from upstream's files when it first starts there.
func (w *world) adoptUpstream(nodes []*node) {
	v := w.store.spec.EtcdVersion
	founded := &model.Generation{Token: "kops", Origin: model.FromUpstream, EtcdVersion: v}
	adopted := *founded
	for _, n := range nodes {
		founded.Founders = append(founded.Founders, model.Founder{Name: n.name, PeerURLs: []string{w.url(n)}})
	}
	g := w.groupOf(founded)
	for i, n := range nodes {
		n.crash()
		n.disk.state.Known, n.disk.state.Membership = model.Outcome{Generation: &adopted}, &model.Membership{Token: g.Token, Version: v, Started: true}
		n.disk.data = &data{group: g, id: g.genesis.members[i].ID, term: 1, last: g.genesis, size: mib}
		n.etcd = &process{version: v, quota: simQuota}
	}
	w.store.marker = true
}
