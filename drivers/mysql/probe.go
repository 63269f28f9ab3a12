package mysql

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql/internal/route"
	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// watchID is the persist id of the pools through which hosts are watched.
const watchID = "watch"

// hostReader reads one host with one account. It implements route.Probe.
//
// A reading is the dial or the ping of a connection in a pool of its own. So the budgets,
// the operator's controls, back-off and the care for slow servers all apply to it.
type hostReader struct {
	probes driverapi.Port[pool.Lease[*probe]]
	latest atomic.Pointer[probe]
}

// newHostReader takes the key, the connector and the options of the account's own pool.
func newHostReader(key keyhash.Key, c *connector, options pool.Options) (route.Probe, error) {
	key.Options = keyhash.NewSecret(key.PersistID + " watch " + key.Options.Reveal())
	key.Database, key.PersistID = "", watchID
	p := &prober{connector: c}
	_, err := pool.For(key, p, pool.Options{
		Registry:    options.Registry,
		MaxOpen:     2, // The second is for a dial beside a silent ping.
		PingTimeout: options.PingTimeout,
		DialTimeout: options.DialTimeout,
		IdleTimeout: options.IdleTimeout,
		// A watcher that left early would miss a slow refusal of its password, and try that again.
		WaitTimeout: pool.Never,
	})
	if err != nil {
		return nil, err
	}
	return &hostReader{probes: p.Port()}, nil
}

func (h *hostReader) Read(ctx context.Context, redial bool) (roles.Reading, error) {
	earlier := h.latest.Load()
	lease, p, err := h.borrow(ctx)
	if err == nil && redial && p == earlier {
		lease.Discard() // Reset would give up the slot that is kept back, and slow queries could take it.
		lease, p, err = h.borrow(ctx)
	}
	if err != nil {
		return roles.Reading{}, err
	}
	defer lease.Release()
	return p.reading, nil
}

// borrow returns a probe that has just taken a reading.
func (h *hostReader) borrow(ctx context.Context) (lease pool.Lease[*probe], p *probe, err error) {
	if h.offboarded() {
		return lease, nil, route.ErrOffboarded
	}
	lease, err = h.probes.Acquire(ctx, driverapi.Call{UnlessPaused: true, Tentative: true})
	switch p = lease.Conn(); {
	case errors.Is(err, pool.ErrBlocked) && !h.blocked():
		return lease, nil, route.ErrOffboarded
	case err != nil:
		return lease, nil, err
	case p == nil:
		return lease, nil, errors.New("pconn: the watcher's lease was ended through the registry")
	}
	h.latest.Store(p)
	return lease, p, nil
}

func (h *hostReader) offboarded() bool {
	p := h.latest.Load()
	return p != nil && p.offboarded.Load()
}

// blocked tells a block, which lasts, from an Offboard, which gives the same error and may be over by now.
func (h *hostReader) blocked() bool { return !h.offboarded() && h.probes.Access() == driverapi.Blocked }

func (h *hostReader) Paused() bool { return !h.offboarded() && h.probes.Access() == driverapi.Paused }

// Close also frees the slot that the pool keeps back for a watcher.
func (h *hostReader) Close() { h.probes.Reset() }

// probe is a watcher's connection.
type probe struct {
	// mu is held for each use of the session, since Registry.Kill can close a probe under its watcher.
	mu         sync.Mutex
	questioner questioner
	reading    roles.Reading // the latest

	offboarded atomic.Bool // it was closed because an operator off-boarded its account
}

// prober is the connector of probes.
type prober struct {
	driverapi.Attachment[pool.Lease[*probe]]
	connector *connector
}

// WatchesHost implements driverapi.Watcher.
func (*prober) WatchesHost() {}

func (c *prober) Dial(ctx context.Context) (*probe, error) {
	// The DSN's variables could hide rows, as sql_select_limit does.
	s, err := c.connector.login(ctx, withoutDatabase, func(cfg *gomysql.Config) { cfg.Params = nil })
	if err != nil {
		return nil, err
	}
	p := &probe{questioner: questioner{session: s}}
	if err := c.Ping(ctx, p); err != nil {
		s.logOut()
		return nil, err
	}
	return p, nil
}

func (c *prober) Ping(ctx context.Context, p *probe) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reading, err = p.questioner.read(ctx)
	return err
}

func (c *prober) Classify(err error) pool.Fault { return c.connector.Classify(err) }

func (c *prober) Close(p *probe) error {
	// Offboard refuses callers only until its pools are empty, so there is no later time to ask.
	p.offboarded.Store(c.Port().Access() == driverapi.Offboarded)
	s := p.questioner.session
	if !p.mu.TryLock() {
		s.hangUp()
		p.mu.Lock()
	}
	defer p.mu.Unlock()
	s.logOut()
	return nil
}
