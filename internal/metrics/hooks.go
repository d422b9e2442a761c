package metrics

const (
	hookCalls    = prefix + "hook_calls_total"
	hookFailures = prefix + "hook_failures_total"
)

// Hook starts a hook's series at zero, and returns what counts a try.
func (c *Cluster) Hook(name string) func(ok bool) {
	calls, failures := c.counter(hookCalls, name), c.counter(hookFailures, name)
	return func(ok bool) {
		calls.Inc()
		failures.Add(bit(!ok))
	}
}
