package discovery

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// The markers are kOps' etcd-manager's, so either tool takes over the other's block.
const (
	beginPrefix = "# Begin host entries managed by etcd-manager["
	endPrefix   = "# End host entries managed by etcd-manager["
)

// block is what one cluster wants in the hosts file.
type block struct {
	cluster, suffix string
	addresses       map[model.Name]netip.Addr
	voters          []model.Name // If any, the only names kept without a known address.
}

func (b block) begin() string { return beginPrefix + b.cluster + "] - do not edit" }
func (b block) end() string   { return endPrefix + b.cluster + "]" }

func (b block) validate() error {
	if b.cluster == "" || strings.ContainsAny(b.cluster, "]\r\n") {
		return fmt.Errorf("--cluster-name %q cannot name a block", b.cluster)
	}
	if b.suffix != "" && !isHostName(b.suffix) {
		return fmt.Errorf("--dns-suffix %q is not part of a host name", b.suffix)
	}
	for name := range b.addresses {
		if err := name.Validate(); err != nil {
			return err
		}
	}
	return nil
}

func (b block) host(name model.Name) string {
	if b.suffix == "" {
		return string(name)
	}
	return string(name) + "." + strings.TrimPrefix(b.suffix, ".")
}

// canonical is a host name as resolvers compare it.
func canonical(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

// line is one line of a hosts file, with its place in it.
type line struct {
	start, end int
	text       string // Without blanks around it.
	addr       netip.Addr
	hosts      []string // Empty unless the line is an entry.
	ours       bool
}

func parseHosts(data string) (lines []line) {
	offset := len(data) - len(strings.TrimPrefix(data, text.BOM))
	for raw := range strings.Lines(data[offset:]) {
		l := line{start: offset, end: offset + len(raw), text: strings.TrimSpace(raw)}
		entry, _, _ := strings.Cut(l.text, "#")
		if fields := strings.Fields(entry); len(fields) > 1 {
			if addr, err := netip.ParseAddr(fields[0]); err == nil {
				l.addr, l.hosts = addr.Unmap(), fields[1:]
			}
		}
		lines, offset = append(lines, l), l.end
	}
	return lines
}

// claim marks our lines. Markers may be lost or misplaced, so standing between
// them is not enough: an entry must also have our suffix, or, if the block has
// no end, be one that we are about to replace.
func (b block) claim(lines []line, known map[string]netip.Addr) {
	open, suffix := -1, canonical(b.host(""))
	closeBlock := func(at int, whole bool) {
		for i := open + 1; open >= 0 && i < at; i++ {
			lines[i].ours = isOurs(lines[i], known, suffix, whole)
		}
		open = -1
	}
	for i, l := range lines {
		if !strings.HasPrefix(l.text, beginPrefix) && !strings.HasPrefix(l.text, endPrefix) {
			continue
		}
		begins, ends := strings.HasPrefix(l.text, beginPrefix+b.cluster+"]"), l.text == b.end()
		closeBlock(i, ends)
		lines[i].ours = begins || ends
		if begins {
			open = i
		}
	}
	closeBlock(len(lines), false)
}

// isOurs judges a line after our first marker. Whole says that the second follows.
func isOurs(l line, known map[string]netip.Addr, suffix string, whole bool) bool {
	if len(l.hosts) == 0 { // Perhaps the tail of an entry, left by a write that was cut off.
		return whole && suffix != "" && l.text != "" && !strings.Contains(l.text, "#") &&
			(strings.HasSuffix(l.text, suffix) || strings.HasSuffix(suffix, l.text))
	}
	for _, host := range l.hosts {
		host = canonical(host)
		if !known[host].IsValid() && (!whole || !strings.HasSuffix(host, suffix)) {
			return false
		}
	}
	return true
}

func (b block) render(lines []line, known map[string]netip.Addr) string {
	hosts := map[netip.Addr][]string{}
	for name := range b.addresses {
		if addr := known[canonical(b.host(name))]; addr.IsValid() {
			hosts[addr] = append(hosts[addr], b.host(name))
		}
	}
	for _, l := range lines {
		for _, host := range l.hosts {
			if l.ours && !known[canonical(host)].IsValid() && b.keeps(host) {
				hosts[l.addr] = append(hosts[l.addr], host)
			}
		}
	}
	var out strings.Builder
	fmt.Fprintln(&out, b.begin())
	for _, addr := range slices.SortedFunc(maps.Keys(hosts), netip.Addr.Compare) {
		slices.Sort(hosts[addr])
		fmt.Fprintf(&out, "%s\t%s\n", addr, strings.Join(slices.Compact(hosts[addr]), " "))
	}
	fmt.Fprintln(&out, b.end())
	return out.String()
}

func (b block) keeps(host string) bool {
	return len(b.voters) == 0 || slices.ContainsFunc(b.voters, func(n model.Name) bool { return canonical(b.host(n)) == canonical(host) })
}

// plan returns the edits that put the block in data, and none if it is there.
func (b block) plan(data []byte) (edits []edit, conflicts []string) {
	known := map[string]netip.Addr{}
	for _, name := range slices.Sorted(maps.Keys(b.addresses)) {
		known[canonical(b.host(name))] = b.addresses[name].Unmap().WithZone("")
	}
	lines := parseHosts(string(data))
	b.claim(lines, known)
	var have strings.Builder
	for _, l := range lines {
		if l.ours {
			fmt.Fprintln(&have, l.text)
		} else if slices.ContainsFunc(l.hosts, func(host string) bool {
			addr := known[canonical(host)]
			return addr.IsValid() && addr != l.addr
		}) {
			conflicts = append(conflicts, l.addr.String()+" "+strings.Join(l.hosts, " "))
		}
	}
	if want := b.render(lines, known); want != have.String() {
		edits = place(want, lines, data)
	}
	return edits, conflicts
}

// span is a run of our lines, with the blank lines after it.
type span struct{ start, end int }

func ourSpans(lines []line) (spans []span) {
	for _, l := range lines {
		if last := len(spans) - 1; last >= 0 && spans[last].end == l.start && (l.ours || l.text == "") {
			spans[last].end = l.end
		} else if l.ours {
			spans = append(spans, span{l.start, l.end})
		}
	}
	return spans
}

// place never writes over or moves a foreign byte, so edits that are cut off at
// any point lose none. The block goes where it was if there is room, and else
// to the end; only then is what remains of the old one blanked.
func place(text string, lines []line, data []byte) (edits []edit) {
	spans, size := ourSpans(lines), len(data)
	home := slices.IndexFunc(spans, func(s span) bool { return s.end-s.start >= len(text) || s.end == size })
	if home < 0 {
		edits = append(edits, edit{size, separator(lines, data) + text})
	} else {
		s := spans[home]
		edits = append(edits, edit{s.start, text + blank(s.end-s.start-len(text))})
		if s.end == size && s.start+len(text) < size {
			edits = append(edits, edit{offset: s.start + len(text)})
		}
	}
	for i, s := range spans {
		if i != home {
			edits = append(edits, edit{s.start, blank(s.end - s.start)})
		}
	}
	return edits
}

// separator ends the last line, and leaves an empty one before a new block.
func separator(lines []line, data []byte) (s string) {
	if len(lines) > 0 && data[len(data)-1] != '\n' {
		s = "\n"
	}
	if len(lines) > 0 && lines[len(lines)-1].text != "" {
		s += "\n"
	}
	return s
}

// blank is a line of n bytes that says nothing.
func blank(n int) string {
	if n <= 0 {
		return ""
	}
	return strings.Repeat(" ", n-1) + "\n"
}
