package mongo

import (
	"testing"

	"github.com/pconn/pconn/internal/mongouri"
)

// SetResolver replaces DNS for the length of a test.
func SetResolver(t *testing.T, r mongouri.Resolver) {
	old := resolver
	resolver = r
	t.Cleanup(func() { resolver = old })
}
