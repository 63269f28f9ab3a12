package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// target answers every byte with its own name.
type target struct {
	addr           string
	open, received atomic.Int64
}

func startTarget(t *testing.T, name byte) *target {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.OK(t, err)
	s := &target{addr: listener.Addr().String()}
	var workers sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); workers.Wait() })
	workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.open.Add(1)
			workers.Go(func() {
				defer s.open.Add(-1)
				defer func() { _ = conn.Close() }()
				for {
					if _, err := conn.Read(make([]byte, 1)); err != nil {
						return
					}
					s.received.Add(1)
					_, _ = conn.Write([]byte{name})
				}
			})
		}
	})
	return s
}

func dial(t *testing.T, p *Proxy) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", p.Addr())
	must.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// expect sends a byte, and wants a target's name, "silence" or "broken".
func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	wait := time.Minute
	if want == "silence" {
		wait = 100 * time.Millisecond
	}
	_ = conn.SetReadDeadline(time.Now().Add(wait))
	_, _ = conn.Write([]byte{0}) // The read reports a broken socket too.
	answer := make([]byte, 1)
	_, err := io.ReadFull(conn, answer)
	got := string(answer)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		got = "silence"
	} else if err != nil {
		got = "broken"
	}
	if got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestFaults(t *testing.T) {
	for _, c := range []struct {
		name          string
		fault         func(*Proxy)
		existing, new string
	}{
		{"BlackHoleExisting", (*Proxy).BlackHoleExisting, "silence", "a"},
		{"BlackHoleAll", (*Proxy).BlackHoleAll, "silence", "silence"},
		{"ResetOnWrite", (*Proxy).ResetOnWrite, "broken", "a"},
		{"ResetExisting", (*Proxy).ResetExisting, "broken", "a"},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := startTarget(t, 'a')
			p := Start(t, server.addr)
			conn := dial(t, p)
			expect(t, conn, "a")
			c.fault(p)
			expect(t, conn, c.existing)
			if n := server.received.Load(); n != 1 {
				t.Errorf("the target received %d bytes, want only the first", n)
			}
			expect(t, dial(t, p), c.new)
			p.Heal()
			expect(t, conn, "broken")
			expect(t, dial(t, p), "a")
		})
	}
}

func TestRefuseSparesExistingConnectionsAndCountsAttempts(t *testing.T) {
	p := Start(t, startTarget(t, 'a').addr)
	conn := dial(t, p)
	expect(t, conn, "a")
	p.Refuse()
	if refused, err := net.Dial("tcp", p.Addr()); err == nil { // The reset can overtake the dial.
		expect(t, refused, "broken")
		_ = refused.Close()
	}
	expect(t, conn, "a")
	if got, want := p.Stats(), (Stats{Accepted: 2, Open: 1, Peak: 1}); got != want {
		t.Errorf("stats = %+v, want %+v", got, want)
	}
}

func TestBlackHoleHidesACloseUntilHeal(t *testing.T) {
	behind := startTarget(t, 'a')
	p := Start(t, behind.addr)
	conn := dial(t, p)
	expect(t, conn, "a")
	p.BlackHoleExisting()
	_ = conn.Close()
	server.Eventually(t, "the proxy sees the close", func() bool { return p.Stats().Open == 0 })
	expect(t, dial(t, p), "a")
	if n := behind.open.Load(); n != 2 {
		t.Errorf("the target has %d sockets, want the old and the new", n)
	}
	p.Heal()
	server.Eventually(t, "the target sees the close", func() bool { return behind.open.Load() == 1 })
}

func TestSetTargetMovesOnlyNewConnections(t *testing.T) {
	a, b := startTarget(t, 'a'), startTarget(t, 'b')
	p := Start(t, a.addr)
	conn := dial(t, p)
	expect(t, conn, "a")
	p.SetTarget(b.addr)
	expect(t, dial(t, p), "b")
	expect(t, conn, "a")
}

func TestDelayAppliesInBothDirections(t *testing.T) {
	p := Start(t, startTarget(t, 'a').addr)
	conn := dial(t, p)
	p.SetDelay(30 * time.Millisecond)
	start := time.Now()
	expect(t, conn, "a")
	if took := time.Since(start); took < 60*time.Millisecond {
		t.Errorf("a round trip took %v, want at least 60ms", took)
	}
}
