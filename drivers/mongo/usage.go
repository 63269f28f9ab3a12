package mongo

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"

	"github.com/pconn/pconn/internal/driverapi"
)

const (
	// slowWait is how long an operation must have waited for a socket of a full client to be logged.
	slowWait = 100 * time.Millisecond
	// waitLogPause is the least time between two such lines of one client.
	waitLogPause = time.Minute
)

// usage follows who uses a shared client. The pool sees only one lease, under the key of the first holder.
type usage struct {
	log  *slog.Logger
	pool string // its name

	mu        sync.Mutex
	databases map[string]driverapi.DatabaseUse
	tenants   map[string]int // their open handles
	loggedAt  time.Time
}

func newUsage(log *slog.Logger, pool string) *usage {
	return &usage{log: log, pool: pool, databases: map[string]driverapi.DatabaseUse{}, tenants: map[string]int{}}
}

func (u *usage) arrive(h holder) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.addLocked(h.database, +1, 0)
	u.tenants[h.tenant]++
}

func (u *usage) depart(h holder) departure {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.addLocked(h.database, -1, 0)
	if u.tenants[h.tenant]--; u.tenants[h.tenant] == 0 {
		delete(u.tenants, h.tenant)
	}
	return departure{holder: h, wasTenantsLast: u.tenants[h.tenant] == 0, wasDatabasesLast: u.databases[h.database].Holders == 0}
}

func (u *usage) addOperations(database string, n int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.addLocked(database, 0, n)
}

func (u *usage) addLocked(database string, holders, operations int) {
	use := u.databases[database]
	use.Database = database
	use.Holders += holders
	use.Operations += operations
	if use.Holders == 0 && use.Operations == 0 {
		delete(u.databases, database)
	} else {
		u.databases[database] = use
	}
}

// monitor returns the driver's hooks, which also call next's. That may be nil.
func (u *usage) monitor(next *event.CommandMonitor) *event.CommandMonitor {
	hooks := valueOf(next)
	return &event.CommandMonitor{
		Started: func(ctx context.Context, e *event.CommandStartedEvent) {
			notify(ctx, hooks.Started, e.CommandName, e) // First, since no end is announced if it panics.
			u.addOperations(e.DatabaseName, +1)
		},
		Succeeded: func(ctx context.Context, e *event.CommandSucceededEvent) {
			u.addOperations(e.DatabaseName, -1)
			notify(ctx, hooks.Succeeded, e.CommandName, e)
		},
		Failed: func(ctx context.Context, e *event.CommandFailedEvent) {
			u.addOperations(e.DatabaseName, -1)
			notify(ctx, hooks.Failed, e.CommandName, e)
		},
	}
}

func (u *usage) list() []driverapi.DatabaseUse {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Collect(maps.Values(u.databases))
}

// logWait reports an operation that had a slow wait, because the client could open no more sockets.
func (u *usage) logWait(waited time.Duration, atMaxOpen bool) {
	if !u.takeTurnToLog() {
		return
	}
	remedy := "raise the budget, cap or class that the status page shows as full"
	if atMaxOpen {
		remedy = "raise MaxOpen, or give the busiest database a PersistID, and so a client, of its own"
	}
	var busiest driverapi.DatabaseUse
	for _, use := range u.list() {
		if use.Operations > busiest.Operations {
			busiest = use
		}
	}
	u.log.Warn("pconn: operations wait for a socket inside a shared client; "+remedy,
		"pool", u.pool, "waited", waited, "busiest_database", busiest.Database, "its_operations", busiest.Operations)
}

func (u *usage) takeTurnToLog() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.loggedAt) < waitLogPause {
		return false
	}
	u.loggedAt = time.Now()
	return true
}

// sharedConnector is the connector of a pool of shared clients.
type sharedConnector struct{ *connector }

var _ driverapi.SharedReporter[*client] = sharedConnector{}

func (sharedConnector) SharedUse(c *client) driverapi.SharedUse {
	use := c.spares.queue()
	if use.Waiting == 0 {
		use.AtMaxOpen, use.LacksRoom = false, false
	}
	use.Databases = c.usage.list()
	return use
}
