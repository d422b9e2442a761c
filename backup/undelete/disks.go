package undelete

import "slices"

// Kubernetes reclaims a volume whose claim is missing, has another UID or is bound
// elsewhere. No write here may bring that about for a policy that destroys the disk.

func destroys(o *Object) bool {
	return o.is(volumes) && o.ReclaimPolicy != "" && o.ReclaimPolicy != "Retain"
}

// claimUID is that of the claim to which a volume is bound, or empty.
func claimUID(volume *Object) string {
	if volume.Claim == nil {
		return ""
	}
	return volume.Claim.UID
}

// reserves reports whether a volume is free for a claim.
func reserves(volume, claim *Object) bool {
	ref := volume.Claim
	return ref == nil || ref.Namespace == claim.Name.Namespace && ref.Name == claim.Name.Name && (ref.UID == "" || ref.UID == claim.UID)
}

func (p *planner) relateClaim(it *item) string {
	claim, live := it.past, it.live
	if !claim.is(claims) {
		return ""
	}
	switch {
	case live != nil && live.UID != claim.UID:
		return "another claim has its name now, and would lose its volume"
	case live != nil && live.VolumeName != claim.VolumeName:
		return "it has been bound since, and would lose its volume"
	case claim.VolumeName == "":
		return ""
	}
	key := partner(p.Catalog, claim)
	volume, put := p.Live[key], p.written(key)
	switch {
	case put != nil && put.past != nil:
		volume, it.with = put.past, append(it.with, put)
	case volume == nil && p.items[key] != nil:
		return "its volume " + p.describe(key) + " cannot go back: " + p.items[key].reason
	case volume == nil:
		return "its volume " + p.describe(key) + " is gone"
	case volume.Closed || volume.Damaged:
		return "its volume cannot be opened, so a disk could be at stake: " + giveConfig
	case volume.Marked:
		return "its volume " + p.describe(key) + " is being deleted"
	default:
		it.needs = append(it.needs, unchanged(volume))
	}
	ownerWasGone := slices.ContainsFunc(it.owners, func(owner *item) bool { return owner.live == nil || owner.live.UID != owner.past.UID })
	switch {
	case !reserves(volume, claim):
		return "its volume " + p.describe(key) + " belongs to another claim now"
	case !destroys(volume):
	case put == nil && live == nil:
		it.notes = append(it.notes, "its volume's reclaim policy may have destroyed the disk already")
	case ownerWasGone:
		return "the garbage collector may remember its owner as gone, and deleting the claim would destroy the disk"
	}
	return ""
}

func (p *planner) relateVolume(it *item) string {
	volume, live := it.past, it.live
	if !volume.is(volumes) {
		return ""
	}
	switch {
	case live == nil:
	case live.Closed || live.Damaged || live.UID != volume.UID:
		return "another volume has its name now"
	case claimUID(live) != "" && claimUID(live) != claimUID(volume):
		return "it has been bound to another claim since"
	case destroys(volume) && !destroys(live):
		return "its reclaim policy is Retain now, and was one that destroys the disk"
	}
	if claimUID(volume) == "" {
		return ""
	}
	key := partner(p.Catalog, volume)
	claim, put := p.Live[key], p.written(key)
	if put != nil {
		claim = put.past
	}
	held := claim != nil && claim.UID == claimUID(volume) && !claim.Marked && (claim.VolumeName == "" || claim.VolumeName == volume.Name.Name)
	switch {
	case destroys(volume) && (volume.Phase == "Released" || volume.Phase == "Failed"):
		return "it had been released, so Kubernetes would destroy its disk"
	case destroys(volume) && !held:
		return "its claim " + p.describe(key) + " is not there, so Kubernetes would destroy its disk"
	case held && put != nil:
		it.with = append(it.with, put)
	case held:
		it.needs = append(it.needs, unchanged(claim))
	}
	return ""
}

// spareDisk lets an undo remove a claim only together with a volume that would be destroyed,
// and a volume only together with its claim. A volume whose key is removed keeps its disk.
func (p *planner) spareDisk(it *item) string {
	o := it.live
	switch {
	case o.is(claims) && p.closed[volumes]:
		return "volumes cannot be opened, so a disk could be at stake: " + giveConfig
	case o.is(claims) && o.VolumeName == "":
		// A volume is bound to its claim first, so one may be on its way.
		return "it is not bound, and a volume that is being bound to it could be destroyed"
	case !o.is(claims, volumes):
		return ""
	}
	key := partner(p.Catalog, o)
	other, removed := p.Live[key], p.written(key)
	switch {
	case other == nil:
	case removed != nil && removed.action == Remove:
		it.with = append(it.with, removed)
	case o.is(volumes) && (other.Closed || other.UID == claimUID(o)):
		return "its claim " + p.describe(key) + " stays"
	case destroys(other) || removed != nil && destroys(removed.past):
		return "without it Kubernetes would destroy the disk of " + p.describe(key)
	default:
		it.needs = append(it.needs, unchanged(other))
	}
	return ""
}
