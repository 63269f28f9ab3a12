package killqueue_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/killqueue"
	"github.com/pconn/pconn/keyhash"
)

const roundTrip = 10 * time.Millisecond

var errRefused = errors.New("refused")

// fakeServer takes a round trip for each login and each batch, and records what it sees.
type fakeServer struct {
	queue    *killqueue.Queue[int]
	shutdown chan struct{}
	onLogin  func(login int) error // by the number of the login, from 1
	onKill   func(login int) error

	mu                     sync.Mutex
	logins, loggedIn, peak int
	killed                 []int
	misses                 []error
	orders                 []<-chan struct{}
}

func run(t *testing.T, config killqueue.Config, test func(*testing.T, *fakeServer)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		succeed := func(int) error { return nil }
		s := &fakeServer{queue: killqueue.New[int](config), shutdown: make(chan struct{}), onLogin: succeed, onKill: succeed}
		test(t, s)
		time.Sleep(time.Minute)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.loggedIn != 0 || s.peak > killqueue.MaxKillers {
			t.Errorf("%d killers are still logged in, and %d were at once", s.loggedIn, s.peak)
		}
	})
}

func (s *fakeServer) add(account, target int) <-chan struct{} {
	done := s.queue.Add(killqueue.Order[int]{
		Target: target, Account: keyhash.Key{User: fmt.Sprint(account)}.Digest(), LogIn: s.logIn, Shutdown: s.shutdown,
		Missed: func(reason error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.misses = append(s.misses, reason)
		},
	})
	s.orders = append(s.orders, done)
	return done
}

// expect waits for all orders.
func (s *fakeServer) expect(t *testing.T, killed, missed int) {
	t.Helper()
	for _, done := range s.orders {
		<-done
	}
	synctest.Wait()
	if len(s.killed) != killed || len(s.misses) != missed {
		t.Errorf("%d killed and %d missed, want %d and %d", len(s.killed), len(s.misses), killed, missed)
	}
}

func (s *fakeServer) logIn() (killqueue.Killer[int], error) {
	time.Sleep(roundTrip)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logins++
	if err := s.onLogin(s.logins); err != nil {
		return nil, err
	}
	s.loggedIn++
	s.peak = max(s.peak, s.loggedIn)
	return fakeKiller{s, s.logins}, nil
}

type fakeKiller struct {
	*fakeServer
	login int
}

func (k fakeKiller) Kill(targets []int) []error {
	time.Sleep(roundTrip)
	k.mu.Lock()
	defer k.mu.Unlock()
	err := k.onKill(k.login)
	if err == nil {
		k.killed = append(k.killed, targets...)
	}
	return slices.Repeat([]error{err}, len(targets))
}

func (k fakeKiller) LogOut() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.loggedIn--
}

var (
	eager     = killqueue.Config{Batch: 16, PerAccount: killqueue.MaxKillers}
	lingering = killqueue.Config{Batch: 1000, PerAccount: 1, Gather: roundTrip, Linger: time.Second}
)

func TestManyOrdersTakeFewLogins(t *testing.T) {
	for _, config := range []killqueue.Config{eager, lingering} {
		run(t, config, func(t *testing.T, s *fakeServer) {
			for i := range 200 {
				s.add(0, i)
			}
			s.expect(t, 200, 0)
			if s.logins != config.PerAccount {
				t.Errorf("%d logins, want %d", s.logins, config.PerAccount)
			}
		})
	}
}

func TestBusyOrIdleKillersMakeWayForAnotherAccount(t *testing.T) {
	for _, config := range []killqueue.Config{eager, lingering} {
		run(t, config, func(t *testing.T, s *fakeServer) {
			for i := range 400 {
				s.add(i%killqueue.MaxKillers, i)
			}
			time.Sleep(4 * roundTrip)
			began := time.Now()
			<-s.add(99, 400)
			if took := time.Since(began); took > 4*roundTrip {
				t.Errorf("the other account waited %v", took)
			}
			s.expect(t, 401, 0)
		})
	}
}

func TestAKillerLingersUntilShutdown(t *testing.T) {
	run(t, lingering, func(t *testing.T, s *fakeServer) {
		<-s.add(0, 1)
		time.Sleep(lingering.Linger / 2)
		<-s.add(0, 2)
		close(s.shutdown)
		s.expect(t, 2, 0)
		if s.logins != 1 || s.loggedIn != 0 {
			t.Errorf("%d logins, of which %d are left", s.logins, s.loggedIn)
		}
	})
}

func TestAnOrderIsTriedAgainWhereThatMayHelp(t *testing.T) {
	failUntil := func(n int, err error) func(int) error {
		return func(login int) error {
			if login < n {
				return err
			}
			return nil
		}
	}
	const always = 1 << 30
	full := killqueue.FullError{Err: errRefused}
	for name, c := range map[string]struct {
		onLogin, onKill func(int) error
		miss            error
	}{
		"full for a while":      {failUntil(20, full), failUntil(0, nil), nil},
		"full for good":         {failUntil(always, full), failUntil(0, nil), errRefused},
		"elsewhere for a while": {failUntil(0, nil), failUntil(6, killqueue.ErrOtherServer), nil},
		"elsewhere for good":    {failUntil(0, nil), failUntil(always, killqueue.ErrOtherServer), killqueue.ErrOtherServer},
		"a refused login":       {failUntil(2, errRefused), failUntil(0, nil), errRefused},
		"a refused kill":        {failUntil(0, nil), failUntil(2, errRefused), errRefused},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, eager, func(t *testing.T, s *fakeServer) {
				s.onLogin, s.onKill = c.onLogin, c.onKill
				<-s.add(0, 1)
				if miss := errors.Join(s.misses...); !errors.Is(miss, c.miss) || len(s.killed)+len(s.misses) != 1 {
					t.Errorf("killed %v, and missed with %v", s.killed, miss)
				}
			})
		})
	}
}

func TestAServerThatIsDownIsNotTriedByEachAccount(t *testing.T) {
	run(t, eager, func(t *testing.T, s *fakeServer) {
		s.onLogin = func(int) error { return killqueue.DownError{Err: errRefused} }
		for i := range 50 {
			s.add(i, i)
		}
		s.expect(t, 0, 50)
		if s.logins > killqueue.MaxKillers {
			t.Errorf("%d logins", s.logins)
		}
	})
}

func TestAPanicInALoginIsAMiss(t *testing.T) {
	run(t, eager, func(t *testing.T, s *fakeServer) {
		s.onLogin = func(int) error { panic("out of order") }
		for i := range 10 {
			s.add(i, i)
		}
		s.expect(t, 0, 10)
	})
}
