package pool

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/pconn/pconn/internal/defaults"
	"github.com/pconn/pconn/pool/internal/sched"
)

const (
	// Unlimited lifts a limit on a count.
	Unlimited = -1
	// Never turns off what a duration would trigger.
	Never time.Duration = -1
	// NoHeadroom turns [Config.Headroom] off.
	NoHeadroom = -1
	// DefaultMaxOpen is the default of [Options.MaxOpen].
	DefaultMaxOpen = 32
)

const (
	defaultServerLimit = 100 // MySQL's stock max_connections is 151.
	defaultMaxWaiters  = 100_000
	defaultMaxDials    = 64

	// Inside the package, Unlimited and Never are large values that need no special
	// case and can still be added to.
	noLimit = sched.Unlimited
	forever = defaults.Forever
)

// Config holds the settings of a [Registry]. A zero field means its default.
type Config struct {
	// MaxConns is the process's budget, in sockets, or Unlimited. By default it is
	// half of the open-file limit.
	MaxConns int
	// MaxConnsPerServer is each server's budget, in sockets, or Unlimited. By default
	// it is 100, and 500 for MongoDB. [Registry.SetServerLimit] overrides it.
	MaxConnsPerServer int
	// MaxDialsPerServer is how many logins may run at once on a server that is well, or
	// Unlimited. A login that has run for a second gives up its turn. By default it is 64.
	MaxDialsPerServer int
	// MaxWaiters is how many callers may wait at once, or Unlimited. Beyond that, the
	// pool that has the most gets ErrTooManyWaiters. By default it is 100,000.
	MaxWaiters int
	// Headroom is how many sockets of each server's budget go to a named tenant only if it has
	// nothing in use and its leases have lately been under a second, or NoHeadroom. So slow tenants
	// cannot shut the others out, but can use that much less. By default it is a twentieth of the
	// budget, and at least one connection. A budget of fewer than three connections has none.
	Headroom int
	// Logger hears of trouble and of nothing else, at most 10 times a minute for each
	// kind. By default it is slog.Default.
	Logger *slog.Logger
}

// Options holds the settings of a [Pool]. A zero field means its default. Callers
// whose settings differ get separate pools under the same budgets.
type Options struct {
	// Registry holds the pool. By default it is [Default].
	Registry *Registry
	// PersistID keeps these connections apart from those of an otherwise equal key.
	// By default there is none.
	PersistID string
	// Server names the budget that the pool draws on, so that aliases of one server
	// can share it. By default it is the key's host list.
	Server string
	// Class is that of the callers whose context names none; see [Registry.SetClass]. By
	// default it is "default".
	Class string

	// MaxOpen is how many connections the pool may have, or Unlimited. By default 32.
	MaxOpen int
	// MinIdle is how many idle connections to keep ready, from the first checkout on,
	// while the budgets have room to spare. It pauses until the next checkout if the
	// account is refused, or after 10 min without room or a server. By default 0. The pools of a router's
	// tenants have none.
	MinIdle int

	// PingAfter skips the checkout ping of a connection that was last handed out less
	// than this long ago. That saves a round trip, and lets a caller meet a connection
	// that died in between. By default every checkout pings; with Never, none does.
	PingAfter time.Duration
	// PingTimeout is how long that ping may take before a dial starts beside it, or is
	// Never. A caller in a hurry gives it half of its time. By default 1 s.
	PingTimeout time.Duration
	// WaitTimeout bounds the wait for a connection, or is Never. By default 30 s.
	WaitTimeout time.Duration
	// DialTimeout bounds a dial and its login, or is Never. By default 10 s.
	DialTimeout time.Duration
	// WaitThroughBackoff makes callers wait while dials fail. By default, those with
	// no live connection to wait for get the last dial error at once.
	WaitThroughBackoff bool

	// IdleTimeout closes a connection that has been idle this long, or is Never. By
	// default 10 min. One that its server is about to drop is closed regardless.
	IdleTimeout time.Duration
	// MaxLifetime closes a connection of this age once it is not in use, or is Never.
	// Each loses up to 10% at random, so that they do not all go at once. By default 30 min.
	MaxLifetime time.Duration
	// LeakAfter logs, once, the stack of a borrower who holds a connection this long.
	// It costs a stack trace at each checkout. By default Never.
	LeakAfter time.Duration
}

// settings are Options with the defaults filled in. With the key, they identify a pool.
type settings struct {
	server, class                                    string
	maxOpen, minIdle                                 int
	pingAfter, pingTimeout, waitTimeout, dialTimeout time.Duration
	idleTimeout, maxLifetime, leakAfter              time.Duration
	waitThroughBackoff                               bool
}

func (o Options) resolve(hosts string) (settings, error) {
	var v validator
	s := settings{
		server:             hosts,
		class:              v.className(cmp.Or(o.Class, defaultClass)),
		maxOpen:            v.count("MaxOpen", o.MaxOpen, DefaultMaxOpen),
		minIdle:            o.MinIdle,
		pingAfter:          v.duration("PingAfter", o.PingAfter, 0),
		pingTimeout:        v.duration("PingTimeout", o.PingTimeout, defaults.PingTimeout),
		waitTimeout:        v.duration("WaitTimeout", o.WaitTimeout, defaults.WaitTimeout),
		dialTimeout:        v.duration("DialTimeout", o.DialTimeout, defaults.DialTimeout),
		idleTimeout:        v.duration("IdleTimeout", o.IdleTimeout, defaults.IdleTimeout),
		maxLifetime:        v.duration("MaxLifetime", o.MaxLifetime, defaults.MaxLifetime),
		leakAfter:          v.duration("LeakAfter", o.LeakAfter, forever),
		waitThroughBackoff: o.WaitThroughBackoff,
	}
	if o.Server != "" {
		s.server = v.serverName(o.Server)
	}
	if s.minIdle < 0 || s.minIdle > s.maxOpen {
		v.fail("MinIdle is %d; use a count from 0 to MaxOpen (%d)", s.minIdle, s.maxOpen)
	}
	return s, v.err
}

// validator turns settings into their inner form, and collects what is wrong with them.
type validator struct{ err error }

func (v *validator) fail(format string, args ...any) {
	v.err = errors.Join(v.err, fmt.Errorf("pconn: "+format, args...))
}

func (v *validator) count(name string, n, byDefault int) int {
	if n == Unlimited {
		return noLimit
	}
	if n < 0 {
		v.fail("%s is %d; use a positive count, 0 for the default, or pool.Unlimited", name, n)
		return byDefault
	}
	return min(cmp.Or(n, byDefault), noLimit)
}

func (v *validator) duration(name string, d, byDefault time.Duration) time.Duration {
	if d < 0 && d != Never {
		v.fail("%s is %v; use a positive duration, 0 for the default, or pool.Never", name, d)
	}
	return defaults.Duration(d, byDefault)
}

// publicCount undoes validator.count.
func publicCount(n int) int {
	if n == noLimit {
		return Unlimited
	}
	return n
}
