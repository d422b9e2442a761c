// Package disks runs the daemon on directories that hold other files, and on
// filesystems that come and go.
package disks
