package mongo

import (
	"context"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/logincheck"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// CheckLogin logs in on a new connection, within the budgets, and closes it again. Use it
// to check a password: [Source.Connect] may return a connection that logged in before the
// password was changed. MongoDB checks access to a database only when it is used.
//
// Like any dial that is refused, it backs off, and repeats the refusal meanwhile.
func (s *Source) CheckLogin(ctx context.Context) error {
	logins, err := s.logins()
	if err != nil {
		return err
	}
	return logincheck.Run(ctx, logins)
}

// Began implements logincheck.Login.
func (c *client) Began() time.Time { return c.opened }

func newLoginPool(key keyhash.Key, r recipe, opts pool.Options) (*pool.Pool[*client], error) {
	key, opts = logincheck.Key(key), logincheck.Options(opts)
	return pool.For(key, loginConnector{newConnector(key, r, opts)}, opts)
}

// loginConnector takes over no other key's connection.
type loginConnector struct{ *connector }

func (loginConnector) Family() driverapi.Family { return driverapi.Family{} }
