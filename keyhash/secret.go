package keyhash

import (
	"fmt"
	"io"
	"unique"
)

const redacted = "[redacted]"

// Secret is a string that fmt, encoding/json and log/slog never show. The zero
// value is the empty string, and secrets with equal text are equal under ==.
type Secret struct {
	// In an unexported field, fmt bypasses Format and reads the value by
	// reflection. A handle is a pointer to a string, which it does not follow.
	text unique.Handle[string]
}

// NewSecret wraps text.
func NewSecret(text string) Secret {
	if text == "" {
		return Secret{}
	}
	return Secret{unique.Make(text)}
}

// Reveal returns the text.
func (s Secret) Reveal() string {
	if s == (Secret{}) {
		return ""
	}
	return s.text.Value()
}

// String returns a placeholder.
func (Secret) String() string { return redacted }

// Format writes a placeholder, whatever the verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText returns a placeholder.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }
