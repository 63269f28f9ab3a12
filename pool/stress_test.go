package pool_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/pool"
)

// meter is a limit that notices when it is passed.
type meter struct {
	used  atomic.Int64
	limit int64
}

// strict is a connector whose connections notice a second owner or a broken limit.
type strict struct {
	t       *testing.T
	weight  int
	conns   meter
	budgets []*meter
	dials   atomic.Int64
}

type owned struct {
	owners atomic.Int64
	uses   int // Unguarded, for the race detector to see.
}

func (s *strict) count(sign int64) {
	over := s.conns.used.Add(sign) > s.conns.limit
	for _, b := range s.budgets {
		over = b.used.Add(sign*int64(s.weight)) > b.limit || over
	}
	if over {
		s.t.Error("a limit was passed")
	}
}

// use takes the connection, lets others run, and returns how often it has been used.
func (s *strict) use(c *owned) int {
	if c.owners.Add(1) != 1 {
		s.t.Error("a connection has two owners, or is closed")
	}
	defer c.owners.Add(-1)
	runtime.Gosched()
	c.uses++
	return c.uses
}

func (s *strict) Weight() int { return s.weight }

func (s *strict) Dial(context.Context) (*owned, error) {
	s.count(+1)
	runtime.Gosched()
	if s.dials.Add(1)%97 == 0 {
		s.count(-1)
		return nil, errDenied
	}
	return new(owned), nil
}

func (s *strict) Ping(_ context.Context, c *owned) error {
	if s.use(c)%23 == 0 {
		return errGone
	}
	return nil
}

func (s *strict) Close(c *owned) error {
	s.use(c)
	c.owners.Add(1)
	s.count(-1)
	return nil
}

// TestStress runs on the real scheduler and clock, where the model's steps overlap.
func TestStress(t *testing.T) {
	process, servers := &meter{limit: 10}, []*meter{{limit: 7}, {limit: 7}}
	reg, err := pool.NewRegistry(pool.Config{MaxConns: 10, MaxConnsPerServer: 7, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	connectors, pools := make([]*strict, 8), make([]*pool.Pool[*owned], 8)
	for i := range pools {
		connectors[i] = &strict{t: t, weight: 1 + i%3, conns: meter{limit: 3}, budgets: []*meter{process, servers[i%2]}}
		pools[i], err = pool.For(keyOf(strconv.Itoa(i)+"@db:"+strconv.Itoa(i%2)), connectors[i], pool.Options{
			Registry: reg, MaxOpen: 3, MinIdle: i / 7, WaitThroughBackoff: true, WaitTimeout: 5 * time.Minute,
			IdleTimeout: time.Millisecond, MaxLifetime: 20 * time.Millisecond, LeakAfter: time.Duration(i%2) * time.Millisecond,
		})
		if err != nil {
			t.Fatal(err)
		}
	}

	var callers sync.WaitGroup
	for seed := range uint64(48) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			for range 1000 {
				i, step := min(random.IntN(8), random.IntN(8)), random.IntN(100)
				ctx, cancel := context.WithCancel(t.Context())
				if step%5 == 0 {
					go cancel()
				}
				lease, err := pools[i].Acquire(ctx)
				if err == nil {
					connectors[i].use(lease.Conn())
				} else if ctx.Err() == nil {
					t.Error(err)
				}
				cancel()
				switch step {
				case 1:
					pools[i].Reset()
				case 2:
					reg.Info()
				case 3:
					equal(t, "error", reg.SetMaxConns(3+random.IntN(8)), nil)
				case 4, 6, 7:
					go lease.Discard()
				}
				lease.Release()
			}
		})
	}
	callers.Wait()
	equal(t, "Shutdown", reg.Shutdown(t.Context()), nil)
	equal(t, "sockets left", process.used.Load(), 0)
}
