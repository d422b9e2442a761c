package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
)

// requestResult is the JSON of a command that queues a request. Its result is there after --wait.
type requestResult struct {
	model.Command
	DryRun bool `json:"dryRun,omitempty"`
}

// printEnded prints a request that was followed, with the result that the store has of it.
func (g *globals) printEnded(cmd *cobra.Command, files *controlfile.Files, c model.Command) (err error) {
	if _, asked := cmd.OutOrStdout().(narration); !asked {
		return nil
	}
	if c.Result, err = files.Result(cmd.Context(), c.ID); c.Result != nil {
		c.Result.Message = g.advise(c.Result.Message)
	}
	return errors.Join(err, printResult(cmd, requestResult{Command: c}))
}

// fileResult is the JSON of a command that moves a backup to or from a file.
type fileResult struct {
	File     string    `json:"file"`
	Backup   string    `json:"backup,omitempty"`
	Revision int64     `json:"revision,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	DryRun   bool      `json:"dryRun,omitempty"`
}

func exported(file string, r backup.Resolved, dryRun bool) fileResult {
	return fileResult{File: file, Backup: r.Point.Backup, Revision: r.Revision, Time: r.Time, DryRun: dryRun}
}

// configureResult is the JSON of configure-cluster: that of get, and the steps that follow.
type configureResult struct {
	model.Spec
	Quota  int64         `json:"quota,omitempty"`
	Steps  []plannedStep `json:"steps,omitempty"`
	DryRun bool          `json:"dryRun,omitempty"`
}

type pauseResult struct {
	Paused  bool `json:"paused"`
	Changed bool `json:"changed"`
}

// pkiResult is the JSON of init-pki.
type pkiResult struct {
	Dir     string   `json:"dir"`
	Written []string `json:"written"`
}

// poolResult is the JSON of pool scale and pool evict.
type poolResult struct {
	Pool   string        `json:"pool"`
	Steps  []plannedStep `json:"steps"`
	Notes  []string      `json:"notes,omitempty"`
	DryRun bool          `json:"dryRun,omitempty"`
}

type plannedStep struct {
	Action string `json:"action"`
	Reason string `json:"reason"`
}
