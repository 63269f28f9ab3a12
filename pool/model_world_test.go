package pool_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// world is the model's own account of sockets and limits. It learns only from the
// calls that the pool makes to its connectors, never from the pool's counters.
type world struct {
	mu          sync.Mutex
	keys        []*modelKey
	serverLimit map[string]int
	share       map[string]int
	paused      map[string]bool
	maxConns    int
	accountCap  int // on the keys of user "0"
	batchMax    int
	failures    []failure
	sockets     []*socket
	gates       []*gate
	open        bool // whether dials and closes pass without a gate
	shutDown    bool
	troubled    time.Time // when a dial last failed
	problems    []string

	dials, closes, moves uint64
}

// failure is a dial that failed.
type failure struct {
	key *modelKey
	err error
	at  time.Time
}

// socket lasts from the start of a Dial until that fails or Close returns.
type socket struct {
	fakeConn
	key              *modelKey
	weight           int
	number           uint64 // of its dial
	ready, closing   bool
	pinging, loaned  bool
	cleaning, killed bool
	spares           []*spareSocket // they are part of its weight
}

// spareSocket is one that the model gives back when it likes, also long after its recall.
type spareSocket struct {
	release    func()
	recalledAt time.Time
}

func (s *socket) idle() bool { return s.ready && !s.closing && !s.pinging && !s.loaned && !s.cleaning }

// gate holds a dial or a close until the test decides how it ends.
type gate struct{ result chan error }

type modelKey struct {
	*world
	name, user, server string
	cost               driverapi.MoveCost
	blocked, mayKeep   bool
	grew               bool   // since the last check
	retiredAt          uint64 // the number of the last dial before its Reset
	weight             int
	maxOpen            int
	failedPings        int
	opts               pool.Options
	pool               *pool.Pool[*socket]
}

func (w *world) problem(format string, args ...any) {
	w.problems = append(w.problems, fmt.Sprintf(format, args...))
}

// sum adds up the weights of the sockets that match.
func (w *world) sum(match func(*socket) bool) (weight, count int) {
	for _, s := range w.sockets {
		if match(s) {
			weight, count = weight+s.weight, count+1
		}
	}
	return weight, count
}

// excess names the limit, if any, that the matching sockets and more would pass.
func (k *modelKey) excess(match func(*socket) bool, moreSockets, moreConns int) string {
	process, _ := k.sum(match)
	server, _ := k.sum(func(s *socket) bool { return match(s) && s.key.server == k.server })
	_, conns := k.sum(func(s *socket) bool { return match(s) && s.key == k })
	account, _ := k.sum(func(s *socket) bool { return match(s) && s.key.user == k.user })
	switch {
	case conns+moreConns > k.maxOpen:
		return "MaxOpen"
	case k.user == "0" && account+moreSockets > k.accountCap:
		return "cap"
	}
	return k.budgetExcess(server+moreSockets, process+moreSockets)
}

func (k *modelKey) budgetExcess(server, process int) string {
	switch {
	case server > min(k.serverLimit[k.server], k.share[k.server]) || server > 0 && k.paused[k.server]:
		return "server"
	case process > k.maxConns:
		return "process"
	}
	return ""
}

func anySocket(*socket) bool { return true }

// pass waits at a gate. The caller holds mu.
func (w *world) pass(ctx context.Context) error {
	if w.open {
		return nil
	}
	g := &gate{make(chan error, 1)}
	w.gates = append(w.gates, g)
	w.mu.Unlock()
	var err error
	select {
	case err = <-g.result:
	case <-ctx.Done():
		err = ctx.Err()
	}
	w.mu.Lock()
	w.gates = without(w.gates, g)
	return err
}

func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}

func (k *modelKey) Dial(ctx context.Context) (*socket, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	process, _ := k.sum(anySocket)
	server, _ := k.sum(func(s *socket) bool { return s.key.server == k.server })
	if limit := k.budgetExcess(server+k.weight, process+k.weight); limit != "" || k.blocked {
		k.problem("a dial of %s passes a block, or the limit of its %s", k.name, limit)
	}
	k.grew = true // Its own limits are checked at rest, once the world has heard of all moves.
	k.dials++
	s := &socket{key: k, weight: k.weight, number: k.dials}
	s.dialCtx = ctx
	k.sockets = append(k.sockets, s)
	if err := k.pass(ctx); err != nil {
		k.sockets, k.troubled = without(k.sockets, s), time.Now()
		k.failures = append(k.failures, failure{k, err, time.Now()})
		return nil, err
	}
	s.ready = true
	return s, nil
}

func (k *modelKey) Ping(ctx context.Context, s *socket) error {
	k.mu.Lock()
	if !s.idle() || s.key != k {
		k.problem("a ping of a connection of %s that is not free", k.name)
	}
	s.pinging = true
	if s.silent.Load() || s.dead.Load() {
		k.failedPings++
	}
	k.mu.Unlock()
	err := s.ping(ctx)
	k.mu.Lock()
	defer k.mu.Unlock()
	s.pinging = false
	return err
}

func (k *modelKey) Close(s *socket) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if s.closing || s.pinging || s.cleaning || s.loaned && !k.shutDown && !s.killed {
		k.problem("a close of a connection of %s that is closed or in use", k.name)
	}
	hasCause := s.killed || s.dirty.Load() || s.dead.Load() || s.silent.Load() || s.number <= k.retiredAt || k.shutDown
	if s.kept.Load() && !hasCause {
		k.problem("a kept session of %s is closed for no fault of its own", k.name)
	}
	s.closing = true
	k.closes++
	err := k.pass(context.Background())
	k.sockets = without(k.sockets, s)
	return err
}

func (k *modelKey) Weight() int                 { return k.weight }
func (*modelKey) Reusable(s *socket) bool       { return !s.dirty.Load() }
func (*modelKey) Classify(err error) pool.Fault { return classify(err) }

func (k *modelKey) Family() driverapi.Family {
	return driverapi.Family{ID: keyhash.NewSecret("all"), Cost: k.cost}
}

func (*modelKey) Keeps(s *socket) bool { return s.kept.Load() }

func (*modelKey) Movable(*socket) bool { return true }

func (k *modelKey) Adopt(ctx context.Context, s *socket) error {
	k.locked(func() {
		if from := s.key; from.server != k.server || from.cost != k.cost || s.number <= max(k.retiredAt, from.retiredAt) {
			k.problem("a connection moves from %s to %s, although it is retired or of another family", from.name, k.name)
		}
		if s.kept.Load() {
			k.problem("a kept session of %s moves", s.key.name)
		}
		s.key, k.grew = k, true
	})
	var err error
	if k.cost != driverapi.MoveLocal {
		err = k.Ping(ctx, s)
	}
	if err == nil {
		k.locked(func() { k.moves++ })
	}
	return err
}

// cleanedKey is a key whose connections are cleaned behind a gate.
type cleanedKey struct{ *modelKey }

func (k cleanedKey) Clean(ctx context.Context, s *socket) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !s.idle() {
		k.problem("a cleaning of a connection of %s that is not free", k.name)
	}
	s.cleaning = true
	defer func() { s.cleaning = false }()
	return k.pass(ctx)
}
