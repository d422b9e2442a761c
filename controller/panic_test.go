package controller

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"etcd-manager/internal/model"
)

// Both run outside the loop. A controller without its parts panics in them.

func TestAPanicWhileBuildingAStatusGivesTheLastOne(t *testing.T) {
	c := &Controller{journal: &journal{latest: model.Status{Summary: "the last one"}}}
	s := c.FreshStatus(t.Context())
	if s.Summary != "the last one" || !slices.ContainsFunc(s.Warnings, func(w string) bool { return strings.Contains(w, "last status") }) {
		t.Errorf("got %+v", s)
	}
}

func TestAPanicWhileCallingAPeerIsAFailedCall(t *testing.T) {
	p, l := &peers{opts: &Options{}}, &link{name: "n2", inFlight: true}
	if r := p.call(t.Context(), netip.MustParseAddrPort("127.0.0.1:1"), l); r != nil || *l != (link{}) {
		t.Errorf("got the report %+v, and the link %+v", r, l)
	}
}
