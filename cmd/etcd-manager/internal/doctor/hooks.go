package doctor

import (
	"fmt"
	"strings"

	"etcd-manager/internal/hook"
)

// checkHooks goes by the managers' last calls. One of its own would be taken for a
// heartbeat, or wake somebody.
func (e *exam) checkHooks() {
	for _, kind := range []hook.Kind{hook.Heartbeat, hook.Notify} {
		for _, warning := range e.status.Warnings {
			if strings.Contains(warning, kind.Failing()) {
				e.add(Warn, "hooks", warning, fmt.Sprintf("check --%s-url on that node, and that the node or its HTTPS_PROXY can reach it", kind))
			}
		}
	}
}
