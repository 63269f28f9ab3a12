package status

import (
	"encoding/json"
	"fmt"
)

// button opens the page's form, with an action and its target filled in. No button acts by itself.
type button struct {
	Label  string
	Action string
	// IsComplete tells that no field is left to fill, so that the form goes on to its question.
	IsComplete bool
	// Of names the target for a screen reader, where the label does not.
	Of string

	target target
}

// target has the values of the form's fields, by their names.
type target struct {
	match
	Name  string `json:"name,omitempty"`
	ID    string `json:"id,omitempty"`
	Limit string `json:"limit,omitempty"`
	// Fleet is nil where the form's default is to hold.
	Fleet *bool `json:"fleet,omitempty"`
}

func opens(label, action string, t target) button {
	return button{Label: label, Action: action, target: t}
}

func asks(label, action string, t target) button {
	return button{Label: label, Action: action, IsComplete: true, target: t}
}

func (b button) of(name string) button {
	b.Of = name
	return b
}

// Fields returns the target as JSON.
func (b button) Fields() (string, error) {
	text, err := json.Marshal(b.target)
	return string(text), err
}

// Key leaves the limit out, so that a button stays the same while its suggestion follows the figures.
func (b button) Key() string {
	t := b.target
	return keyOf(b.Action, t.identity(), t.Name, t.ID, fmt.Sprint(t.Fleet != nil && *t.Fleet))
}

func capButton(p poolRow, sockets int) button {
	return asks(fmt.Sprintf("Cap %s at %d", p.shortName(), sockets), "cap", target{match: p.owner(), Limit: fmt.Sprint(sockets)})
}

func killButton(p poolRow) button {
	return asks("Kill the leases of "+p.shortName(), "kill", target{match: p.owner()})
}

func changeCapButton(label string, m match, ofFleet bool) button {
	return opens(label, "cap", target{match: m, Fleet: &ofFleet})
}

func budgetButton(server string) button {
	return opens("Change budget", "server-limit", target{match: match{Server: server}}).of(server)
}

func resumeButton(label, server string, ofFleet bool) button {
	return asks(label, "resume", target{match: match{Server: server}, Fleet: &ofFleet}).of(server)
}

// Buttons are those of the pool's row.
func (p poolRow) Buttons() []button {
	return []button{opens("Act", "cap", target{match: p.Match()}).of(p.Name())}
}

// Buttons are those of the tenant's row.
func (t tenantRow) Buttons() []button {
	return []button{opens("Act", "cap", target{match: t.Match()}).of("tenant " + t.Tenant)}
}

// Buttons are those of the class's row.
func (c classRow) Buttons() []button {
	return []button{opens("Change", "class", target{Name: c.Name}).of("class " + c.Name)}
}

// Buttons are those of the budget's row.
func (b bar) Buttons() []button {
	if b.isProcess {
		return []button{opens("Change MaxConns", "max-conns", target{})}
	}
	return []button{asks("Pause", "pause", target{match: match{Server: b.Server}}).of(b.Server), budgetButton(b.Server)}
}
