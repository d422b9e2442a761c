package hook

import (
	"fmt"
	"strings"
	"unicode"

	"etcd-manager/internal/text"
)

// maxText is within what Slack, Mattermost and Discord show whole.
const maxText = 1500

// ChatText makes s plain words in a chat: no mention, no link and no markup of Slack's.
// Chats also link a bare domain, so a dot before a letter is written "[.]".
func ChatText(s string) string {
	runes := []rune(fmt.Sprintf("%.*s", maxText, text.Clean(s)))
	var plain strings.Builder
	for i, r := range runes {
		if r == '.' && i > 0 && runes[i-1] != ' ' && i+1 < len(runes) && unicode.IsLetter(runes[i+1]) {
			plain.WriteString("[.]")
		} else {
			plain.WriteRune(r)
		}
	}
	defused := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "(at)", "://", "[:]//").Replace(plain.String())
	return strings.ReplaceAll(defused, "](", "] (")
}
