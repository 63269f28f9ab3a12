package pool

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool/internal/health"
	"github.com/pconn/pconn/pool/internal/intrusive"
	"github.com/pconn/pconn/pool/internal/queue"
)

// Pool hands out the connections of one key. Get one from [For]. It needs no
// closing, and stays valid for as long as its registry runs.
type Pool[C any] struct {
	handle
}

// handle leads to a pool, also after the registry has forgotten it.
type handle struct {
	reg           *Registry
	key           keyhash.Key
	server, class string

	// These are guarded by reg.mu.
	pool     *keyPool
	lastLane *lane
}

// keyPool is the state of one key with one set of settings.
type keyPool struct {
	reg         *Registry
	key         keyhash.Key
	name, hosts string
	digest      keyhash.Digest
	settings    settings
	dialer      dialer
	firstWeight int
	driverLimit int
	judges      bool // its connector has a verdict on each connection that comes back
	cleans      bool
	comparable  bool // its connector is a driverapi.Comparable
	moves       driverapi.Family
	familyKey   familyKey

	server    *server // nil while the registry has forgotten the pool
	rooms     []*room // the server's, the process's, and then those of its caps
	family    *family // or nil
	maxOpen   int
	weight    int   // of the next connection
	retiredAt int64 // connections that were born before that are not its to use
	blocked   bool
	leaving   int     // calls of Offboard that wait for it
	warm      bool    // whether MinIdle is being kept
	coldSince instant // since when that has not been possible

	conns   intrusive.List[conn]
	idle    intrusive.List[conn] // longest idle first
	count   [states]int
	moving  int           // connections that its connector has yet to adopt
	sockets int           // of all its connections
	held    int           // of those that callers use or wait for
	hold    time.Duration // how long leases have lately lasted

	lanes    []*lane
	waiters  intrusive.List[waiter] // by their WaitTimeout
	lastSlot queue.LastSlot

	health      health.Key
	lastError   string
	handleLimit int

	alarm      alarm
	emptySince instant

	emptyLink, changedLink, waitingLink, warmingLink intrusive.Link[keyPool]
}

// For returns the pool of a key and settings, and dials nothing. If that pool exists,
// it keeps the connector that it has. It is an error if it holds another type than C.
func For[C any](key keyhash.Key, connector Connector[C], opts Options) (*Pool[C], error) {
	if connector == nil {
		return nil, errors.New("pconn: the connector is nil")
	}
	a := &adapter[C]{connector: connector}
	a.recycler, _ = connector.(Recycler[C])
	a.cleaner, _ = connector.(Cleaner[C])
	a.keeper, _ = connector.(driverapi.Keeper[C])
	a.interruptible, _ = connector.(driverapi.Interruptible[C])
	p, err := newKeyPool(key, a, opts)
	if err != nil {
		return nil, err
	}
	if m, ok := connector.(driverapi.Mover[C]); ok {
		p.moves = m.Family()
		id := keyhash.Key{Driver: key.Driver, Hosts: key.Hosts, PersistID: p.key.PersistID, Options: p.moves.ID}
		p.familyKey = familyKey{id.Digest(), p.moves.Cost, reflect.TypeFor[C]()}
		if p.moves.ID.Reveal() != "" && p.moves.Cost != driverapi.MoveOff {
			a.mover = m
		}
	}
	p.judges = a.recycler != nil || a.keeper != nil || a.interruptible != nil || a.mover != nil
	p.cleans = a.cleaner != nil
	_, p.comparable = connector.(driverapi.Comparable)
	if w, ok := connector.(Weigher); ok {
		p.firstWeight = w.Weight()
	}
	if b, ok := connector.(Budgeter); ok {
		p.driverLimit = b.DefaultServerLimit()
	}
	if min(p.firstWeight, p.driverLimit) < 1 || max(p.firstWeight, p.driverLimit) > noLimit {
		return nil, fmt.Errorf("pconn: the connector's Weight (%d) or DefaultServerLimit (%d) is out of range", p.firstWeight, p.driverLimit)
	}

	typedPool := &Pool[C]{handle{reg: p.reg, key: p.key, server: p.settings.server, class: p.settings.class, pool: p}}
	if attacher, ok := connector.(driverapi.Attacher[Lease[C]]); ok {
		attacher.Attach(port[C]{typedPool})
	}
	p.reg.lock()
	defer p.reg.unlock()
	if _, err = typedPool.findLocked(); err != nil {
		return nil, err
	}
	return typedPool, nil
}

func newKeyPool(key keyhash.Key, d dialer, opts Options) (*keyPool, error) {
	if key.PersistID != "" && opts.PersistID != "" && key.PersistID != opts.PersistID {
		return nil, fmt.Errorf("pconn: the key's persist id is %q but the options' is %q; set only one", key.PersistID, opts.PersistID)
	}
	key.PersistID = cmp.Or(key.PersistID, opts.PersistID)
	key.Hosts = slices.Clone(key.Hosts)
	// A resource with no address, such as an embedded database, draws on its driver's budget.
	s, err := opts.resolve(cmp.Or(key.Server(), key.Driver))
	if err != nil {
		return nil, err
	}
	if opts.Registry == nil {
		opts.Registry = Default()
	}
	if opts.Registry.running == nil {
		return nil, errors.New("pconn: the Registry was not made by NewRegistry")
	}
	p := &keyPool{
		reg: opts.Registry, key: key, name: key.String(), hosts: key.Server(), digest: key.Digest(), settings: s, dialer: d,
		firstWeight: 1, driverLimit: defaultServerLimit, maxOpen: s.maxOpen,
	}
	p.emptyLink.Item, p.changedLink.Item, p.waitingLink.Item, p.warmingLink.Item = p, p, p, p
	p.alarm.init(p.upkeep)
	return p, nil
}

// Key returns the pool's key, with the persist id of its options.
func (p *Pool[C]) Key() keyhash.Key {
	key := p.key
	key.Hosts = slices.Clone(key.Hosts)
	return key
}

// Reset retires the key's connections, whatever the settings of their pool: idle
// ones now, the others when they are returned. It also ends the key's dials and its back-off.
func (p *Pool[C]) Reset() {
	r := p.reg
	r.lock()
	defer r.unlock()
	if s := r.servers[p.server]; s != nil {
		s.retiredAt = r.nextNumberLocked() // For when the registry has forgotten the pool.
	}
	for _, kp := range r.pools[p.pool.digest] {
		kp.retireLocked()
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
	kp.maxOpen = cmp.Or(limit, kp.settings.maxOpen)
	for c := range kp.idle.All {
		if !c.kept && kp.stayingLocked() > kp.maxOpen {
			c.closeLocked(closedOverLimit)
		}
	}
	kp.changedLocked()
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
	for _, other := range r.pools[p.digest] {
		if !p.dialer.sameType(other.dialer) {
			return nil, fmt.Errorf("pconn: the pool of %s holds another type of connection; use another Driver or PersistID", p.name)
		}
		if other.settings == p.settings {
			h.pool = other
			return other, nil
		}
	}
	p.registerLocked()
	return p, nil
}

func (p *keyPool) registerLocked() {
	r := p.reg
	r.forgetSurplusLocked()
	r.pools[p.digest] = append(r.pools[p.digest], p)
	s := r.serverLocked(p.settings.server)
	s.addPoolLocked(p)
	p.server, p.weight = s, p.firstWeight
	// Any of the server's resets may have been this key's, while it was not known.
	p.retiredAt = s.retiredAt
	p.blocked = p.blockLocked() != nil
	p.joinFamilyLocked()
	for _, l := range p.lanes {
		l.class = s.queue.Classes[l.classIndex]
	}
	p.rooms = p.rooms[:0]
	p.enterLocked(&s.budget)
	p.enterLocked(&r.budget)
	for _, b := range r.caps {
		if b.match.covers(p) {
			p.enterLocked(b)
		}
	}
	p.changedLocked()
}

// enterLocked puts the pool under one more limit.
func (p *keyPool) enterLocked(b *room) {
	p.rooms = append(p.rooms, b)
	b.lightest = min(b.lightest, p.weight)
	b.held += p.held
	for c := range p.conns.All {
		b.countLocked(c, +1)
	}
}

// forgetLocked takes an empty pool out of the registry.
func (p *keyPool) forgetLocked() {
	r := p.reg
	r.empty.Remove(&p.emptyLink)
	r.changedPools.Remove(&p.changedLink)
	p.alarm.stop()
	p.leaveFamilyLocked()
	// A copy, since Info may be part way through the slice.
	r.pools[p.digest] = slices.DeleteFunc(slices.Clone(r.pools[p.digest]), func(other *keyPool) bool { return other == p })
	if len(r.pools[p.digest]) == 0 {
		delete(r.pools, p.digest)
	}
	p.server.removePoolLocked(p)
	p.server = nil
}

// incomingLocked counts the connections that will be free without a borrower's help.
func (p *keyPool) incomingLocked() int { return p.count[dialing] + p.count[cleaning] }

// liveLocked counts the connections that a waiter can hope for.
func (p *keyPool) liveLocked() int { return p.incomingLocked() + p.count[checking] + p.count[inUse] }

// workingLocked counts the connections that have logged in, and are not on their way out.
func (p *keyPool) workingLocked() int {
	return p.count[idle] + p.count[checking] + p.count[inUse] + p.count[cleaning]
}

// stayingLocked adds those that are being dialed.
func (p *keyPool) stayingLocked() int { return p.workingLocked() + p.count[dialing] }
