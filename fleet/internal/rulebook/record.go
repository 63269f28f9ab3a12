// Package rulebook has the stored form of a fleet's rules, and a process's copy of them. It does no
// I/O and reads no clock. docs/reference/fleet.md describes the format.
package rulebook

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pconn/pconn/internal/fleetrule"
)

const (
	// Version is the format of a rule, and of a process's progress.
	Version = 1
	// MaxSize bounds a rule's ID and record together, in bytes.
	MaxSize = 8 << 10
	// MaxRules bounds the lasting rules, and also the actions that are kept.
	MaxRules = 1024
)

// These follow the fleet's prefix. A member's folder is an escaped host name, in which "%" is
// always followed by two hexadecimal digits. So no member of any release sees these keys.
const (
	RulesFolder     = "%rules/"
	ProcessesFolder = "%processes/"
)

// These lie in RulesFolder. A rule's ID is its key from there on.
const (
	// Lasting and Once are the folders of the rules and of the actions.
	Lasting, Once = "lasting/", "once/"
	// Head is written with every change. It has no value.
	Head = "head"
	// Retires is written with every Retire, so etcd's version of it counts them. It has no value.
	Retires = "retires"
)

type record struct {
	Version  int            `json:"version"`
	Kind     fleetrule.Kind `json:"kind"`
	Match    match          `json:"match,omitzero"`
	Sockets  int            `json:"sockets,omitzero"`
	Class    string         `json:"class,omitzero"`
	Max      int            `json:"max,omitzero"`
	Reserved int            `json:"reserved,omitzero"`
	Priority int            `json:"priority,omitzero"`
	By       string         `json:"by"`
	At       time.Time      `json:"at"`
	Expires  time.Time      `json:"expires,omitzero"`
}

type match struct {
	Server    string `json:"server,omitzero"`
	User      string `json:"user,omitzero"`
	Database  string `json:"database,omitzero"`
	PersistID string `json:"persist_id,omitzero"`
	Tenant    string `json:"tenant,omitzero"`
}

// FolderOf returns Lasting or Once.
func FolderOf(kind fleetrule.Kind) string {
	if kind.HappensOnce() {
		return Once
	}
	return Lasting
}

// hasOwnID tells the kinds of which one does not replace another. Two movers must not end each other's hold.
func hasOwnID(kind fleetrule.Kind) bool { return kind == fleetrule.Hold || kind.HappensOnce() }

// NewID returns the ID under which a clean rule is to be stored.
func NewID(r fleetrule.Rule) string {
	folder := FolderOf(r.Kind) + string(r.Kind) + "/"
	if hasOwnID(r.Kind) {
		return folder + rand.Text()
	}
	target := url.Values{}
	for field, value := range namesOf(r) {
		if value != "" {
			target.Set(field, value)
		}
	}
	return folder + target.Encode()
}

func namesOf(r fleetrule.Rule) map[string]string {
	m := r.Match
	return map[string]string{"server": m.Server, "user": m.User, "database": m.Database, "persist_id": m.PersistID, "tenant": m.Tenant, "class": r.Class}
}

// Encode returns the record of a clean rule.
func Encode(r fleetrule.Rule) ([]byte, error) {
	for field, value := range namesOf(r) {
		if !utf8.ValidString(value) { // JSON would store another name.
			return nil, fmt.Errorf("pconn: the rule's %s is not valid UTF-8", field)
		}
	}
	data, err := json.Marshal(record{
		Version: Version, Kind: r.Kind, Match: match(r.Match), Sockets: r.Sockets,
		Class: r.Class, Max: r.Max, Reserved: r.Reserved, Priority: r.Priority,
		By: r.By, At: r.At.UTC(), Expires: r.Expires.UTC(),
	})
	if size := len(r.ID) + len(data); size > MaxSize {
		return nil, fmt.Errorf("pconn: the rule would take %d bytes, and may take %d; use shorter names", size, MaxSize)
	}
	return data, err
}

// Cleaner checks a rule, and returns its canonical form.
type Cleaner func(fleetrule.Rule) (fleetrule.Rule, error)

// Decode reads a stored rule. If that fails, the rule has only its ID and a Problem, which quotes
// no text value.
func Decode(id string, data []byte, clean Cleaner) fleetrule.Rule {
	r, err := decode(id, data, clean)
	if err != nil {
		return fleetrule.Rule{ID: id, Problem: "this version of pconn cannot read it: " + strings.TrimPrefix(err.Error(), "pconn: ")}
	}
	return r
}

func decode(id string, data []byte, clean Cleaner) (fleetrule.Rule, error) {
	if len(id)+len(data) > MaxSize {
		return fleetrule.Rule{}, fmt.Errorf("it is larger than %d bytes", MaxSize)
	}
	stored, err := unmarshal(data)
	if err != nil {
		return fleetrule.Rule{}, err
	}
	r, err := clean(fleetrule.Rule{
		ID: id, Kind: stored.Kind, Match: fleetrule.Match(stored.Match), Sockets: stored.Sockets,
		Class: stored.Class, Max: stored.Max, Reserved: stored.Reserved, Priority: stored.Priority,
		By: stored.By, At: stored.At, Expires: stored.Expires,
	})
	if err == nil && !belongsUnder(r, id) {
		err = errors.New("its key does not agree with its kind and target")
	}
	return r, err
}

// unmarshal refuses a field that it does not know, since skipping one could widen a match.
func unmarshal(data []byte) (stored record, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&stored)
	_, afterObject := decoder.Token()
	malformed := err != nil || !errors.Is(afterObject, io.EOF) || !utf8.Valid(data)
	switch {
	case stored.Version > Version:
		return stored, fmt.Errorf("it has format version %d, and this one reads version %d", stored.Version, Version)
	case err != nil && strings.HasPrefix(err.Error(), unknownField):
		return stored, fmt.Errorf("it has the unknown field %.64s", strings.TrimPrefix(err.Error(), unknownField))
	case malformed || stored.Version != Version || stored.At.IsZero():
		return stored, errors.New("it is not the record of a rule")
	}
	return stored, nil
}

// unknownField begins the error of encoding/json for one, which has no type of its own.
const unknownField = "json: unknown field "

func belongsUnder(r fleetrule.Rule, id string) bool {
	if hasOwnID(r.Kind) {
		return strings.HasPrefix(id, FolderOf(r.Kind)+string(r.Kind)+"/")
	}
	return id == NewID(r)
}
