package undelete

// An undo removes the keys that its request created. It writes straight to etcd, so no
// finalizer runs, and a namespace or CRD does not take its content along.

func (p *planner) judgeRemoval(it *item) (Action, string) {
	live, put := it.live, p.Undone[it.key]
	switch {
	case put == nil || live.UID != put.UID:
		return Leave, "it is not the object that the request put there"
	case live.Marked:
		return Leave, "it is being deleted already"
	case !p.Overwrite && !stillAsPut(live, put):
		return Leave, "it has changed since that request: --overwrite removes it all the same"
	case (live.Closed || live.Damaged) && !live.is("secrets", "configmaps"):
		return Skip, "it cannot be opened, so what depends on it is unknown: " + giveConfig
	}
	return Remove, ""
}

// spareContent keeps a namespace or CRD that has gained content of its own.
func (p *planner) spareContent(it *item) string {
	for _, o := range p.content[it.key] {
		switch other := p.written(o.Key); {
		case other != nil && other.action == Remove:
			it.after = append(it.after, other)
		case it.live.is(definitions) || !isFixture(o) && p.needless(o) == "":
			return "it holds " + p.describe(o.Key) + ", which stays"
		}
	}
	if it.live.is(namespaces) {
		it.with = append(it.with, p.fixtures(it)...)
	}
	return ""
}
