package model

// FaultStateLost means that the member's own state is damaged or gone, beside data
// that may be whole. It may have forgotten a promise, so it does not serve again,
// but its data may hold the newest writes, and is as good as any in a recovery.
const FaultStateLost Fault = "state lost"
