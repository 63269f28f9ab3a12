package shim

import (
	"errors"
	"strings"

	"go.mongodb.org/mongo-driver/v2/event"
)

// The driver tells some things only as text.

// AddressOf returns the server of an event's ConnectionID, such as "db.example:27017[-5]".
// The events of commands and heartbeats have no other address.
func AddressOf(connectionID string) string {
	return connectionID[:max(0, strings.LastIndex(connectionID, "[-"))]
}

// hasCode tells whether a command failed with the server's code of that name. A monitor gets
// an error whose type is under x/, so the name is read from the text.
func hasCode(e *event.CommandFailedEvent, name string) bool {
	return strings.HasPrefix(e.Failure.Error(), "("+name+")")
}

// NotLoggedIn tells whether a command failed because its socket has no user.
func NotLoggedIn(e *event.CommandFailedEvent) bool {
	return hasCode(e, "Unauthorized") && strings.Contains(e.Failure.Error(), "requires authentication")
}

// NoSuchTransaction tells whether a command failed because its transaction is over.
func NoSuchTransaction(e *event.CommandFailedEvent) bool { return hasCode(e, "NoSuchTransaction") }

// WithoutPassword replaces the one error of the driver that quotes part of a password. That
// error has no type of its own.
func WithoutPassword(err error) error {
	if strings.Contains(err.Error(), "SASLprep") {
		return errors.New("pconn: the password has a character that SCRAM forbids; look for a line break or another control character")
	}
	return err
}

// IsUnreadableURI tells whether an error of ClientOptions.Validate is about the form of the
// string or of one option. Such an error may quote the password.
func IsUnreadableURI(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "error parsing uri")
}

// URIConflict returns the driver's reason, if an error of ClientOptions.Validate is about
// options that do not go together. Such a reason is a fixed text, and safe to show.
func URIConflict(err error) (reason string, ok bool) {
	reason, ok = strings.CutPrefix(err.Error(), "error validating uri: ")
	if ok && strings.Contains(reason, "invalid auth property") { // This one alone quotes the string.
		return "authMechanismProperties has a property that authMechanism does not take; remove it", true
	}
	return reason, ok
}
