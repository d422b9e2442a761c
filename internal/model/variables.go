package model

// Variables are those that together lead to one API.
type Variables struct {
	// Prefixes start their names.
	Prefixes []string
	// Keys are those of which any one shows that an environment has credentials of its own.
	Keys []string
}

// MetadataVariable carries --metadata-url to a store, whose credentials may come from there.
const MetadataVariable = "ETCD_MANAGER_METADATA_URL"
