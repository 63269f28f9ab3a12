// Package logincheck is the frame of each driver's CheckLogin.
//
// A check is a checkout from a pool of its own, whose connections are closed as soon as they
// are lent. So it waits, backs off and counts in the budgets as any dial does.
package logincheck

import (
	"context"
	"time"

	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// unclaimedLife is how long a login holds its slot if the caller who asked for it has left.
const unclaimedLife = time.Second

// Login is a connection of a check's pool.
type Login interface {
	comparable
	// Began returns when its login began.
	Began() time.Time
}

// Key returns the key of the pool that checks the logins of another.
func Key(checked keyhash.Key) keyhash.Key {
	checked.Options = keyhash.NewSecret(checked.Options.Reveal() + "&check=login")
	return checked
}

// Options returns the settings of that pool.
func Options(checked pool.Options) pool.Options {
	checked.MinIdle = 0
	checked.PingAfter = pool.Never
	checked.IdleTimeout = unclaimedLife
	return checked
}

// Run returns nil once a login has succeeded that began after the call.
func Run[C Login](ctx context.Context, logins *pool.Pool[C]) error {
	var revoked C // what a lease gives once Shutdown has ended it
	for called := time.Now(); ; {
		lease, err := logins.Acquire(ctx)
		if err != nil {
			return err
		}
		login := lease.Conn()
		lease.Discard()
		// An older login was made for a caller who gave up, and the password may have changed since.
		if login != revoked && !login.Began().Before(called) {
			return nil
		}
	}
}
