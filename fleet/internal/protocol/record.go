// Package protocol decides how the members of a fleet divide a budget. It does
// no I/O and reads no clock, so that tests can try any interleaving.
//
// Each member keeps one record. The sum stays within the budget by two rules:
//
//  1. A member's record holds at least what the member may have open. It is
//     raised before the share is, and lowered only after sockets have closed.
//  2. A member raises its share only if, at one revision, its record holds the
//     new share and the other records leave room for it.
//
// Take the member whose share was proven at the latest revision. By rule 1, the
// other records at that revision cover all that their members have open now, and
// by rule 2 its own share fits beside them.
//
// The allocation only says what members aim for. Members that see different
// revisions may disagree on it, which costs time and never safety.
package protocol

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

const (
	// Version is the format of a record. A new field keeps the version, since
	// readers skip it; only a change of meaning takes a new one.
	Version = 1
	// MaxSockets bounds every count in a record, so that no sum overflows.
	MaxSockets = 1_000_000
)

// Record is what a member tells the others. All counts are sockets.
type Record struct {
	Version int `json:"version"`
	// Server is the server's canonical name, which lacks ports until the member
	// knows them.
	Server string `json:"server"`
	// Budget is the member's MaxConns. The smallest in the fleet applies.
	Budget int `json:"budget"`
	// Held is the most that the member may have open.
	Held int `json:"held"`
	// Want is what its callers need.
	Want int `json:"want"`
	// Ceiling is the most that it takes while nobody needs the rest.
	Ceiling int `json:"ceiling"`
	// Weight is its smallest usable share: its heaviest connection.
	Weight int `json:"weight"`
	// Step is the smallest increase beyond Weight that it can use.
	Step int `json:"step"`
	// Turn is its place in the queue, lowest first: the revision at which it lined up.
	Turn int64 `json:"turn"`
	// Process names the member for people.
	Process string `json:"process"`
}

// Text returns s as it reads back from JSON. A member writes until it finds its
// record stored unchanged.
func Text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// Decode reads a stored record. Its errors quote nothing of data.
func Decode(data []byte) (Record, error) {
	// A missing field must not pass for zero.
	r := Record{Held: -1, Want: -1, Ceiling: -1, Turn: -1}
	err := json.Unmarshal(data, &r)
	switch {
	case r.Version > Version:
		return Record{}, fmt.Errorf("it has format version %d, and this pconn reads version %d", r.Version, Version)
	case err != nil || r.Version != Version || r.Server == "":
		return Record{}, errors.New("it is not the record of a member")
	case min(r.Budget, r.Weight, r.Step) < 1, min(r.Held, r.Want, r.Ceiling) < 0, r.Turn < 0,
		max(r.Budget, r.Held, r.Want, r.Ceiling, r.Weight, r.Step) > MaxSockets:
		return Record{}, errors.New("a number in it is missing or out of range")
	}
	return r, nil
}
