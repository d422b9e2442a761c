// Package rebuild follows the manual's runbook for a control plane of which only the bucket and the key are left.
package rebuild
