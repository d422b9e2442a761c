package hetzner

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const actionLimit = 2 * time.Minute

type actionReply struct {
	Action struct {
		ID     int64
		Status string
		Error  failure
	}
}

func (r actionReply) whole() bool { return r.Action.ID > 0 && r.Action.Status != "" }

// Attach waits for the action, since it may fail late, and the volume may name its server only at the end.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, actionLimit)
	defer cancel()
	reply, err := call(ctx, p.api, kit.Request{
		Operation: "attach_volume", Method: http.MethodPost, Path: "/volumes/" + url.PathEscape(v.ID) + "/actions/attach", Once: true,
		JSON: struct {
			Server    json.Number `json:"server"`
			Automount bool        `json:"automount"`
		}{Server: json.Number(self.ID)},
	}, actionReply.whole)
	for pace := (wait.Backoff{Min: 500 * time.Millisecond, Max: 4 * time.Second}); err == nil && reply.Action.Status == "running"; {
		if err := wait.For(ctx, pace.Next()); err != nil {
			return fmt.Errorf("action %d has not ended: %w", reply.Action.ID, err)
		}
		reply, err = call(ctx, p.api, kit.Request{Operation: "get_action", Path: "/actions/" + formatID(reply.Action.ID)}, actionReply.whole)
	}
	if cause := reply.Action.Error; err == nil && reply.Action.Status != "success" {
		return fmt.Errorf("the attach failed on Hetzner Cloud: %.400q", cause.Code+": "+cause.Message)
	}
	return err
}
