package operator

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"time"

	"etcd-manager/internal/events"
	"etcd-manager/internal/model"
	"etcd-manager/internal/redact"
	"etcd-manager/internal/store"
)

// Asker is who runs this process.
func Asker(env model.Env) model.Asker {
	name := "uid " + strconv.Itoa(os.Getuid()) // A container may have no name for it.
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // It is left out if there is none.
	short := func(s string) string { return fmt.Sprintf("%.100s", s) }
	return model.Asker{User: short(name), SudoUser: short(env.Get("SUDO_USER")), Host: short(host)}
}

// Record adds to the cluster's events that this process has asked for something. Queued
// is the request, or zero for a change that was written directly.
func Record(ctx context.Context, s store.Store, env model.Env, what string, queued model.Command) error {
	e := model.Event{Time: time.Now(), Kind: model.EventRequest, Message: what, By: Asker(env)}
	if queued.ID != "" {
		e.ID, e.Time, e.Request = model.RequestEventID(queued.ID), queued.Created, queued.ID
	}
	// The change is made, so Ctrl-C must not keep it off the record.
	if err := events.Append(context.WithoutCancel(ctx), s, events.Prepare(e, redact.New(env))); err != nil {
		return fmt.Errorf("`etcd-manager events` may not show who asked for this, which goes ahead all the same: %w", err)
	}
	return nil
}
