package routes

import (
	"fmt"
	"strings"

	"github.com/pconn/pconn/pool"
)

// maxNameBytes bounds what a stranger's request can put into keys, labels and logs.
const maxNameBytes = 256

// checkName refuses what cannot be a tenant's name.
func checkName(name string) error {
	switch {
	case name == "":
		return pool.ErrNoTenant
	case len(name) > maxNameBytes:
		return fmt.Errorf("pconn: the tenant's name has %d bytes; use at most %d", len(name), maxNameBytes)
	case strings.TrimSpace(name) != name: // pool.Match trims, so no control could reach the tenant.
		return fmt.Errorf("pconn: the tenant's name %q has white space around it; trim it", name)
	case strings.ContainsRune(name, 0):
		return fmt.Errorf("pconn: the tenant's name %q has a NUL byte; leave that out", name)
	}
	return nil
}
