package pool

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/safelog"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool/internal/sched"
)

// Registry holds pools and the budgets that they share. Get one from [Default] or
// [NewRegistry]. An idle registry runs no goroutine.
type Registry struct {
	epoch         time.Time
	logQueue      *safelog.Log
	log           *slog.Logger    // only queues, so it may be called under mu
	running       context.Context // ends at Shutdown
	stop          context.CancelFunc
	traces        atomic.Pointer[[]*Trace] // nil while there are none
	unusedWaiters sync.Pool

	// mu guards the fields below, the scheduler, and all that changes in the registry's
	// servers, pools, connections and waiters.
	mu     sync.Mutex
	now    instant // of the event at hand
	sched  *sched.Scheduler
	closed bool
	timer  *time.Timer // for the scheduler's Tick

	// What unlock has to do once mu is free.
	finished *waiter
	deferred []func()

	// What the scheduler knows by an ID.
	conns     table[conn]
	waiters   table[waiter]
	poolsByID table[keyPool]

	maxConns    int
	serverLimit int // 0 leaves it to the driver
	maxDials    int
	maxWaiters  int
	headroom    int
	classes     []namedClass
	caps        []*capRule
	blocks      []Match
	holds       []*hold
	enforcer    enforcer // of a fleet's rules
	warnedFiles bool

	pools      map[poolID][]*keyPool
	routed     map[keyhash.Digest]map[*keyPool]bool // the pools of each key's tenants
	servers    map[string]*server
	hostLists  map[string]int // how many pools there are of each list of hosts
	taskLeases map[*borrow.Ledger][]*sched.Conn
	extra      int           // logins beyond the budgets
	freed      chan struct{} // closed when a socket is; nil while nobody waits for that
	counters   map[string]*counters
	tallies    tallies
	clusters   map[string][]HostInfo
}

// instant is a time, counted from the registry's epoch on the monotonic clock.
type instant = sched.Time

var defaultRegistry = sync.OnceValue(func() *Registry {
	r, _ := NewRegistry(Config{}) // The zero Config is valid.
	return r
})

// Default returns the process-wide registry, which starts with the zero [Config]. Each
// field of that has a setter.
func Default() *Registry { return defaultRegistry() }

// NewRegistry returns a registry with budgets of its own.
func NewRegistry(cfg Config) (*Registry, error) {
	r := &Registry{
		epoch:      time.Now(),
		logQueue:   safelog.New(cfg.Logger),
		sched:      sched.New(),
		classes:    []namedClass{{name: defaultClass}},
		pools:      map[poolID][]*keyPool{},
		routed:     map[keyhash.Digest]map[*keyPool]bool{},
		servers:    map[string]*server{},
		hostLists:  map[string]int{},
		taskLeases: map[*borrow.Ledger][]*sched.Conn{},
		counters:   map[string]*counters{},
		clusters:   map[string][]HostInfo{},
	}
	r.enforcer = enforcer{reg: r, rules: map[string]*imposed{}}
	r.log = r.logQueue.Logger()
	err := errors.Join(r.SetMaxConns(cfg.MaxConns), r.SetMaxConnsPerServer(cfg.MaxConnsPerServer),
		r.SetMaxDialsPerServer(cfg.MaxDialsPerServer), r.SetMaxWaiters(cfg.MaxWaiters), r.SetHeadroom(cfg.Headroom))
	if err != nil {
		return nil, err
	}
	r.running, r.stop = context.WithCancel(context.Background())
	return r, nil
}

// Logger returns a logger for connectors. It writes to [Config.Logger] in the
// background, and limits the rate of each message, so keep details in attributes.
func (r *Registry) Logger() *slog.Logger { return r.log }

// SetLogger changes [Config.Logger].
func (r *Registry) SetLogger(logger *slog.Logger) { r.logQueue.SetTarget(logger) }

// allPools yields every pool. The caller holds mu at each step.
func (r *Registry) allPools(yield func(*keyPool) bool) {
	for _, pools := range r.pools {
		for _, p := range pools {
			if !yield(p) {
				return
			}
		}
	}
}
