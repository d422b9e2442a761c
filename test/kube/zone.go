//go:build linux

package kube

import (
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"etcd-manager/internal/model"
	"etcd-manager/test/machines"
)

// zone is a name server in which each member's name follows its group's machine.
// A nil one does nothing.
type zone struct {
	mu        sync.Mutex
	groups    map[model.Name]string
	addresses map[string]netip.Addr
}

func serveZone(t testing.TB, l net.Listener) *zone {
	z := &zone{groups: map[model.Name]string{}, addresses: map[string]netip.Addr{}}
	server := &dns.Server{Listener: l, Handler: z}
	go func() { _ = server.ActivateAndServe() }()
	t.Cleanup(func() { _ = server.Shutdown() })
	return z
}

// resolver is the machines' resolv.conf.
func (z *zone) resolver() string {
	if z == nil {
		return ""
	}
	return "nameserver " + machines.Gateway + "\noptions use-vc\n"
}

func (z *zone) add(member model.Name, group string) {
	if z != nil {
		z.mu.Lock()
		defer z.mu.Unlock()
		z.groups[member] = group
	}
}

func (z *zone) point(group string, address netip.Addr) {
	if z != nil {
		z.mu.Lock()
		defer z.mu.Unlock()
		z.addresses[group] = address
	}
}

func (z *zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	member, _, _ := strings.Cut(question.Name, ".")
	z.mu.Lock()
	address, known := z.addresses[z.groups[model.Name(member)]]
	z.mu.Unlock()
	reply.Authoritative = true
	if !known {
		reply.Rcode = dns.RcodeNameError
	} else if question.Qtype == dns.TypeA {
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: address.AsSlice()}}
	}
	_ = w.WriteMsg(reply)
}
