package connstr

import (
	"fmt"
	"strings"
)

// MaxNameLen is the length of the longest name of a user or a database, in bytes. It is far above
// what MySQL, MariaDB and MongoDB allow a database, and leaves room for a certificate's subject as a user.
const MaxNameLen = 1024

// CheckName refuses a name that cannot mean what it says. A server reads a name only up to a
// NUL, so "t2\x00x" would reach the database t2 under a key of its own, past any block or cap
// on t2. And names are shown in labels, logs and the status page, which a huge one would swell.
//
// kind says what is named, as in "user" or "database".
func CheckName(kind, name string) error {
	if len(name) > MaxNameLen {
		return fmt.Errorf("pconn: the name of the %s is %d bytes long; the limit is %d", kind, len(name), MaxNameLen)
	}
	if strings.Contains(name, "\x00") {
		return fmt.Errorf("pconn: the name of the %s has a NUL byte, at which the server would cut it off; check where the name comes from", kind)
	}
	return nil
}
