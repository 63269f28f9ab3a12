package mongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/event"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
)

var errNoMembers = errors.New("pconn: the hosts are not what the URI describes; check replicaSet, and name only one host if it is a standalone")

// health is what a client's monitor last found of a server.
type health int

const (
	untried health = iota
	up
	lost // Its socket failed, and it may well take a new one.
	down // A new socket failed.
)

// members follows what the driver learns of its servers. Left to itself, the driver
// waits for a server that is down as patiently as for an election.
type members struct {
	route        route
	hasPrimary   atomic.Bool
	disconnected atomic.Bool

	mu        sync.Mutex
	addresses []string
	health    map[string]health
	causes    map[string]error
	outage    context.Context // ends when all members are next found down
	report    context.CancelCauseFunc
}

// monitor returns the driver's hooks, which also call the user's, and tell resize
// who the members are.
func (m *members) monitor(user *event.ServerMonitor, resize func([]event.ServerDescription)) *event.ServerMonitor {
	m.health, m.causes = map[string]health{}, map[string]error{}
	m.outage, m.report = context.WithCancelCause(context.Background())

	hooks := *cmp.Or(user, &event.ServerMonitor{})
	hooks.TopologyDescriptionChanged = before(hooks.TopologyDescriptionChanged, func(e *event.TopologyDescriptionChangedEvent) {
		resize(e.NewDescription.Servers)
		m.changed(e.NewDescription.Servers)
	})
	hooks.ServerHeartbeatSucceeded = before(hooks.ServerHeartbeatSucceeded, func(e *event.ServerHeartbeatSucceededEvent) {
		m.answered(shim.AddressOf(e.ConnectionID))
	})
	hooks.ServerHeartbeatFailed = before(hooks.ServerHeartbeatFailed, func(e *event.ServerHeartbeatFailedEvent) {
		m.failed(shim.AddressOf(e.ConnectionID), cmp.Or(e.Failure, errors.New("the server refused the handshake")))
	})
	hooks.TopologyClosed = before(hooks.TopologyClosed, func(*event.TopologyClosedEvent) { m.disconnected.Store(true) })
	return &hooks
}

// before returns a hook that calls ours and then the user's, which may be nil.
func before[E any](users, ours func(E)) func(E) {
	if users == nil {
		return ours
	}
	return func(e E) {
		ours(e)
		users(e)
	}
}

func (m *members) changed(servers []event.ServerDescription) {
	m.hasPrimary.Store(slices.ContainsFunc(servers, func(s event.ServerDescription) bool { return s.Kind == "RSPrimary" }))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.addresses = m.addresses[:0]
	for _, server := range servers {
		m.addresses = append(m.addresses, server.Addr.String())
	}
	m.reportOutageLocked()
}

func (m *members) answered(address string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.health[address] != up {
		redials.answered(target{m.route, address})
	}
	m.health[address] = up
	delete(m.causes, address)
}

func (m *members) failed(address string, cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.causes[address] = cause
	// The driver cancels a check whenever an operation's socket fails. That says nothing of a new socket.
	stillOnlyLost := m.health[address] == lost && errors.Is(cause, context.Canceled)
	if m.health[address] == up || stillOnlyLost {
		m.health[address] = lost
		return
	}
	if m.health[address] != untried {
		redials.failed(target{m.route, address}, cause)
	}
	m.health[address] = down
	m.reportOutageLocked()
}

// mayDial refuses a redial to a server on which another has just failed.
func (m *members) mayDial(address string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.health[address] < lost {
		return nil
	}
	return redials.admit(target{m.route, address})
}

func (m *members) reportOutageLocked() {
	if err := m.allLocked(down); err != nil {
		m.report(err)
		m.outage, m.report = context.WithCancelCause(context.Background())
	}
}

// allLocked returns the causes if no member is better off than h, and otherwise nil.
func (m *members) allLocked(h health) error {
	if slices.ContainsFunc(m.addresses, func(address string) bool { return m.health[address] < h }) {
		return nil
	}
	if len(m.addresses) == 0 {
		return errNoMembers
	}
	err := m.causes[m.addresses[0]]
	for _, address := range m.addresses[1:] {
		err = fmt.Errorf("%w; %w", err, m.causes[address])
	}
	return err
}

// allLost returns the causes if the last heartbeat of every member failed.
func (m *members) allLost() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.allLocked(lost)
}

func (m *members) count() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.addresses)
}

// onOutage calls cancel when all members are next found down.
func (m *members) onOutage(cancel context.CancelCauseFunc) (stop func() bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	outage := m.outage
	return context.AfterFunc(outage, func() { cancel(context.Cause(outage)) })
}
