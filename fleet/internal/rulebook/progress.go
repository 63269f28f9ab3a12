package rulebook

import (
	"encoding/json"
	"slices"
)

// Progress is what a process tells the others of how far it has got.
type Progress struct {
	Version int `json:"version"`
	// Process names it for people.
	Process string `json:"process"`
	// Revision is one up to which it has applied every change, but for the unfinished ones.
	Revision   int64        `json:"revision"`
	Unfinished []Unfinished `json:"unfinished,omitempty"`
	// Left tells that it has stopped following, with nothing left to do.
	Left bool `json:"left,omitempty"`
}

// Unfinished is a rule or an action that a process has seen, and has not applied in full.
type Unfinished struct {
	// Revision is the one at which the rule was written.
	Revision int64  `json:"revision"`
	Why      string `json:"why"`
	// Draining tells that the rule is in force, and that waiting will help.
	Draining bool `json:"draining,omitempty"`
}

// DecodeProgress reads a stored progress. One that cannot be read has applied nothing, and goes by its key.
func DecodeProgress(key string, data []byte) Progress {
	var p Progress
	if err := json.Unmarshal(data, &p); err != nil || p.Version != Version {
		return Progress{Process: key}
	}
	return p
}

// Equal tells whether the two would be stored alike.
func (p Progress) Equal(q Progress) bool {
	return p.Version == q.Version && p.Revision == q.Revision && p.Left == q.Left && slices.Equal(p.Unfinished, q.Unfinished)
}

// Lag returns why the process has not applied the change of that revision, or "" if it has.
// It also tells whether waiting may help.
func (p Progress) Lag(revision int64) (why string, mayCatchUp bool) {
	switch {
	case p.Version != Version:
		return "this version of pconn cannot read its progress", false
	case p.Revision < revision:
		return "it has not answered", true
	}
	for _, u := range p.Unfinished {
		if u.Revision == revision {
			return u.Why, u.Draining
		}
	}
	return "", false
}
