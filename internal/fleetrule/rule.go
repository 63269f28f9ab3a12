// Package fleetrule is what three packages know of a fleet's rules. Package fleet keeps them in
// etcd, package pool enforces them, and package status shows and sets them.
//
// Package fleet is a module of its own, and a program may combine an older one with a newer root.
// So this package is held to the same promise as a public one, and the API check covers it.
package fleetrule

import (
	"fmt"
	"strings"
	"time"
)

// Kind says what a rule does. The values are part of the stored format.
type Kind string

// These last until they are lifted or expire.
const (
	Cap         Kind = "cap"
	Block       Kind = "block"
	Pause       Kind = "pause"
	Hold        Kind = "hold"
	Class       Kind = "class"
	ServerLimit Kind = "server-limit"
)

// These happen once in each process.
const (
	Kill   Kind = "kill"
	Retire Kind = "retire"
)

// HappensOnce tells an action from a lasting rule.
func (k Kind) HappensOnce() bool { return k == Kill || k == Retire }

// Match has the fields of a pool.Match.
type Match struct {
	Server                    string
	User, Database, PersistID string
	Tenant                    string
}

// String describes the match, as in `user "acme", database "shop"`.
func (m Match) String() string {
	var parts []string
	for _, field := range [][2]string{{"server", m.Server}, {"user", m.User}, {"database", m.Database}, {"persist id", m.PersistID}, {"tenant", m.Tenant}} {
		if field[1] != "" {
			parts = append(parts, fmt.Sprintf("%s %q", field[0], field[1]))
		}
	}
	return strings.Join(parts, ", ")
}

// Rule is one rule or action.
type Rule struct {
	// ID names a stored rule. Rules of one kind with the same target have the same ID, so the
	// later replaces the earlier. Holds and actions each have an ID of their own.
	ID   string
	Kind Kind
	// Match is the target. A Pause and a ServerLimit set only its Server, and a Class sets nothing.
	Match Match
	// Sockets is the number of a Cap or a ServerLimit. For the latter, -1 means no limit.
	Sockets int
	// These are the name of a Class, and the fields of a pool.Class.
	Class                   string
	Max, Reserved, Priority int

	// By says who set it, and At says when.
	By string
	At time.Time
	// Expires is zero if the rule lasts until it is lifted.
	Expires time.Time
	// Problem says why the rule is not in force in this process, or is empty. A rule that cannot
	// be read has only an ID and a Problem.
	Problem string
}

// String names the rule, as in `the cap on tenant "acme"`.
func (r Rule) String() string {
	switch r.Kind {
	case "":
		return fmt.Sprintf("the rule %q", r.ID)
	case Class:
		return fmt.Sprintf("the class %q", r.Class)
	case ServerLimit:
		return "the limit of " + r.Match.String()
	case Pause, Kill, Retire:
		return fmt.Sprintf("the %s of %v", r.Kind, r.Match)
	default:
		return fmt.Sprintf("the %s on %v", r.Kind, r.Match)
	}
}
