// Package keyhash defines the identity of a connection.
//
//	key := keyhash.Key{
//		Driver:   "redis",
//		Hosts:    []string{"cache.example:6379"},
//		User:     "app",
//		Password: keyhash.NewSecret(password),
//	}
//
// Two callers share connections only if their keys have the same digest.
// A key is safe to print, log and encode: its secrets never show.
package keyhash

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/pconn/pconn/internal/hostlist"
)

// Key is everything that must match for two callers to share a connection.
type Key struct {
	// Driver names the protocol, such as "mysql".
	Driver string
	// Hosts are host:port addresses or socket paths. Their order, and the case of
	// a host name, do not matter. Names are never looked up.
	Hosts []string
	// User is the account that logs in.
	User string
	// Password is that account's password.
	Password Secret
	// Database is the database that the connection starts in.
	Database string
	// PersistID keeps apart callers whose keys are otherwise equal.
	PersistID string
	// Options holds all else that shapes the connection, in a canonical form of the
	// driver's choosing. It is a secret because options can hold tokens.
	Options Secret
	// Tenant names the customer whose work runs on the connection, or is empty. A router sets it.
	Tenant string
}

// Digest identifies a key within one process. Compare digests with ==.
type Digest struct {
	sum [sha256.Size]byte
}

// digestKey makes a digest that leaves the process useless for guessing passwords.
var digestKey = []byte(rand.Text())

// Digest returns the key's digest.
func (k Key) Digest() Digest {
	fields := []string{k.Driver, k.User, k.Password.Reveal(), k.Database, k.PersistID, k.Options.Reveal(), k.Tenant}
	var message []byte
	for _, field := range append(fields, hostlist.Canonical(k.Hosts)...) {
		// The length keeps user "ab" with password "c" apart from "a" with "bc".
		message = binary.AppendUvarint(message, uint64(len(field)))
		message = append(message, field...)
	}
	mac := hmac.New(sha256.New, digestKey)
	mac.Write(message)
	return Digest{[sha256.Size]byte(mac.Sum(nil))}
}

// Server returns the canonical host list, such as "a.example:27017,b.example:27017".
func (k Key) Server() string {
	return strings.Join(hostlist.Canonical(k.Hosts), ",")
}

// String describes the key without its secrets, as in "mysql app@db:3306/shop".
func (k Key) String() string {
	s := k.Driver + " "
	if k.User != "" {
		s += k.User + "@"
	}
	s += k.Server()
	if k.Database != "" {
		s += "/" + k.Database
	}
	if k.PersistID != "" {
		s += "?persist=" + k.PersistID
	}
	if k.Tenant != "" {
		s += " of tenant " + strconv.Quote(k.Tenant)
	}
	return s
}
