package model

// CallResult classifies one request to a cloud API.
type CallResult string

// The results of a cloud call.
const (
	CallOK        CallResult = "ok"
	CallError     CallResult = "error"
	CallThrottled CallResult = "throttled"
)

// CallObserver hears of each request to a cloud API. Operation comes from a
// small fixed set, so that it can label a metric.
type CallObserver func(operation string, result CallResult)
