package route

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
)

// Registry is the part of a pool.Registry that a cluster needs.
type Registry interface {
	Done() <-chan struct{}
	Logger() *slog.Logger
}

// Account is a login with which hosts can be read. A host is an index into the cluster's list.
type Account interface {
	Identity() Identity
	// Password returns a digest of what a login would send now. It may run the user's code.
	Password(ctx context.Context) (keyhash.Digest, error)
	// Probe does no I/O.
	Probe(host int) (Probe, error)
	// Diagnose classifies an error of a Probe or a Lender.
	Diagnose(err error) Diagnosis
	// Blocked reports whether an operator keeps the account off every host.
	Blocked() bool
}

// Identity tells accounts apart.
type Identity struct {
	// Login is the same for the same user and password, and Way for the same dialer and options.
	Login, Way keyhash.Digest
	// Rotates means that a callback gives the password, which may thus change.
	Rotates bool
}

// Probe reads one host with one account.
type Probe interface {
	// Read takes a reading, on a new connection if redial is set. It logs in at most once,
	// and then waits for the answer. Where an operator keeps it out, the error is
	// driverapi.ErrPaused, pool.ErrBlocked or ErrOffboarded.
	Read(ctx context.Context, redial bool) (roles.Reading, error)
	// Paused reports whether the host is paused now.
	Paused() bool
	// Close gives up the connection.
	Close()
}

// ErrOffboarded says that an operator has closed a probe's account since the last reading.
var ErrOffboarded = errors.New("pconn: the watcher's account was off-boarded")

// Source is an account with a pool on each host.
type Source interface {
	Account
	Controls(host int) driverapi.Controls
	Settings() Settings
}

// Settings are those of a source. No duration is 0, and roles.Endless means no limit.
type Settings struct {
	PingTimeout, IdleTimeout, WaitTimeout time.Duration
	// WatchAccount is the one that the user has given for reading the hosts, or nil.
	WatchAccount Account
}

// Lease is a borrowed connection.
type Lease interface {
	Release()
	Discard()
}

// Lender is a source that connections can be borrowed from.
type Lender[L Lease] interface {
	Source
	Borrow(ctx context.Context, host int, call driverapi.Call) (L, roles.Connection, error)
}

// Diagnosis is what a failed checkout or reading says.
type Diagnosis struct {
	Fault Fault
	// Trouble describes it for any tenant's eyes. A refusal's own text names an account.
	Trouble string
}

// Fault says whose trouble an error is.
type Fault int

const (
	// OwnFault is the account's or the pool's, and no other host would do better.
	OwnFault Fault = iota
	// WrongPassword is a refusal that servers count, and lock the account for.
	WrongPassword
	// NotHere is a refusal that another host may not give: this one is full, or does not have
	// the tenant's database yet.
	NotHere
	// Unexplained failures came with no word from the server.
	Unexplained
	// OutageOrTunnel is an outage, unless it is the account's own dialer that is broken.
	OutageOrTunnel
	// Outage is what any account would get.
	Outage
)

func (f Fault) isOutage() bool      { return f == Outage || f == OutageOrTunnel }
func (f Fault) mayBeTheHosts() bool { return f == Unexplained || f.isOutage() }
