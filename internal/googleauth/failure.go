package googleauth

import (
	"cmp"
	"encoding/json"
	"strings"
)

// Failure is how Google's APIs say why they refuse a request.
type Failure struct {
	// Reason is a word for programs. It is empty if the reply was not Google's JSON.
	Reason, Message string
}

// ParseFailure reads the body of a refusal. One that is not JSON, as a download's, is all message.
func ParseFailure(body []byte) Failure {
	var reply struct {
		Error struct {
			Message string
			Errors  []struct{ Reason string }
		}
	}
	_ = json.Unmarshal(body, &reply)
	f := Failure{Message: strings.Join(strings.Fields(cmp.Or(reply.Error.Message, string(body))), " ")}
	if len(reply.Error.Errors) > 0 {
		f.Reason = reply.Error.Errors[0].Reason
	}
	return f
}

// LacksScope reports whether the machine's access scopes are at fault, which no role makes up for.
func (f Failure) LacksScope() bool {
	return f.Reason == "insufficientPermissions" || strings.Contains(f.Message, "authentication scopes") || strings.Contains(f.Message, "scope(s)")
}
