package pool_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pconn/pconn/pool"
)

// world is the model's own account of sockets and limits. It learns only from the
// calls that the pool makes to its connectors, never from the pool's counters.
type world struct {
	mu          sync.Mutex
	keys        []*modelKey
	serverLimit map[string]int
	share       map[string]int
	maxConns    int
	sockets     []*socket
	gates       []*gate
	open        bool // whether dials and closes pass without a gate
	shutDown    bool
	troubled    time.Time // when a dial last failed
	problems    []string

	dials, closes uint64
}

// socket lasts from the start of a Dial until that fails or Close returns.
type socket struct {
	fakeConn
	key             *modelKey
	weight          int
	generation      int
	ready, closing  bool
	pinging, loaned bool
}

func (s *socket) idle() bool { return s.ready && !s.closing && !s.pinging && !s.loaned }

// gate holds a dial or a close until the test decides how it ends.
type gate struct{ result chan error }

type modelKey struct {
	*world
	name, server string
	weight       int
	maxOpen      int
	generation   int
	silentPings  int
	opts         pool.Options
	pool         *pool.Pool[*socket]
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
	switch {
	case conns+moreConns > k.maxOpen:
		return "MaxOpen"
	case server+moreSockets > min(k.serverLimit[k.server], k.share[k.server]):
		return "server"
	case process+moreSockets > k.maxConns:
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
	if limit := k.excess(anySocket, k.weight, 1); limit != "" {
		k.problem("a dial of %s passes the limit of its %s", k.name, limit)
	}
	s := &socket{key: k, weight: k.weight, generation: k.generation}
	s.dialCtx = ctx
	k.dials++
	k.sockets = append(k.sockets, s)
	if err := k.pass(ctx); err != nil {
		k.sockets, k.troubled = without(k.sockets, s), time.Now()
		return nil, err
	}
	s.ready = true
	return s, nil
}

func (k *modelKey) Ping(ctx context.Context, s *socket) error {
	k.mu.Lock()
	if !s.idle() {
		k.problem("a ping of a connection of %s that is not free", k.name)
	}
	s.pinging = true
	if s.silent.Load() {
		k.silentPings++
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
	if s.closing || s.pinging || s.loaned && !k.shutDown {
		k.problem("a close of a connection of %s that is closed or in use", k.name)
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
