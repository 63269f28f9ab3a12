package pool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool/internal/sched"
)

// Pool hands out the connections of one key. Get one from [For]. It needs no
// closing, and stays valid for as long as its registry runs.
type Pool[C any] struct {
	handle
}

// handle leads to a pool, also after the registry has forgotten it.
type handle struct {
	reg    *Registry
	source *source
	tenant string

	// These are guarded by reg.mu.
	pool      *keyPool
	lastClass string
	lastLane  *sched.Lane
}

func newHandle(p *keyPool) handle {
	return handle{reg: p.reg, source: p.source, tenant: p.tenant, pool: p}
}

// For returns the pool of a key and settings, and dials nothing. If that pool exists,
// it keeps the connector that it has. It is an error if it holds another type than C.
func For[C any](key keyhash.Key, connector Connector[C], opts Options) (*Pool[C], error) {
	if connector == nil {
		return nil, errors.New("pconn: the connector is nil")
	}
	s, err := newSource(key, opts)
	if err != nil {
		return nil, err
	}
	if err := connect(s, connector); err != nil {
		return nil, err
	}
	p := &Pool[C]{newHandle(newKeyPool(s, key.Tenant, unrouted))}
	if attacher, ok := connector.(driverapi.Attacher[Lease[C]]); ok {
		attacher.Attach(port[C]{p})
	}
	p.reg.lock()
	defer p.reg.unlock()
	if _, err = p.findLocked(); err != nil {
		return nil, err
	}
	return p, nil
}

// Key returns the pool's key, with the persist id of its options.
func (p *Pool[C]) Key() keyhash.Key {
	key := p.source.keyOf(p.tenant)
	key.Hosts = slices.Clone(key.Hosts)
	return key
}

// Reset retires the key's connections, whatever the settings of their pool: idle
// ones now, the others when they are returned. It also ends the key's dials and its back-off.
func (p *Pool[C]) Reset() {
	r, digest := p.reg, p.source.digest
	r.lock()
	defer r.unlock()
	if s := r.servers[p.source.settings.server]; s != nil {
		s.state.NoteReset() // For when the registry has forgotten the pool.
	}
	for _, kp := range r.pools[poolID{digest: digest}] {
		kp.state.Reset()
	}
	for kp := range r.routed[digest] {
		kp.state.Reset()
	}
}

// SetMaxOpen changes [Options.MaxOpen] for all who share the pool; 0 restores it.
func (p *Pool[C]) SetMaxOpen(conns int) error {
	var v validator
	limit := v.count("MaxOpen", conns, 0)
	if v.err != nil {
		return v.err
	}
	p.reg.lock()
	defer p.reg.unlock()
	kp, err := p.findLocked()
	if err != nil {
		return err
	}
	kp.state.SetMaxOpen(cmp.Or(limit, kp.settings.maxOpen))
	return nil
}

// findLocked returns the handle's pool. If the registry has forgotten it, the handle
// takes up the pool that has its place now, or else puts its own back.
func (h *handle) findLocked() (*keyPool, error) {
	r, p := h.reg, h.pool
	if r.closed {
		return nil, ErrShutdown
	}
	if p.server != nil {
		return p, nil
	}
	for _, other := range r.pools[p.poolID()] {
		if !p.dialer.sameType(other.dialer) {
			return nil, fmt.Errorf("pconn: the pool of %s holds another type of connection; use another Driver or PersistID", p.name)
		}
		if other.settings == p.settings {
			h.pool, h.lastLane = other, nil
			return other, nil
		}
	}
	p.registerLocked()
	return p, nil
}

// findLaneLocked makes sure that lastLane is the one for that class, in a pool that is registered.
func (h *handle) findLaneLocked(class string) error {
	p, err := h.findLocked()
	if err != nil {
		return err
	}
	index, err := h.reg.classIndexLocked(class)
	if err != nil {
		return err
	}
	h.lastClass, h.lastLane = class, p.state.Lane(index)
	return nil
}
