package backup

// HoldSnapshots keeps snapshots from starting until release is called. It reports
// false while one is under way. A defragmentation needs this: it would wait for the
// snapshot's upload, and hold up every write meanwhile.
func (k *Keeper) HoldSnapshots() (release func(), ok bool) {
	select {
	case k.turn <- struct{}{}:
		return func() { <-k.turn }, true
	default:
		return nil, false
	}
}
