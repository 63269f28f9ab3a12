package mongo

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
)

// halfCloser is a socket whose peer does not notice CloseWrite until the test says so.
type halfCloser struct{ net.Conn }

func (halfCloser) CloseWrite() error { return nil }

func TestSocketKeepsItsRoomUntilTheServerCloses(t *testing.T) {
	for name, c := range map[string]struct {
		serverCloses, want time.Duration
		reading            bool
	}{
		"a server that is slow to close": {serverCloses: 30 * time.Millisecond, want: 30 * time.Millisecond},
		"one that never does":            {serverCloses: time.Hour, want: disconnectTimeout},
		"one that is busy":               {serverCloses: time.Hour, reading: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ours, theirs := net.Pipe()
				s := newSockets(dialFunc(func(context.Context, string, string) (net.Conn, error) { return halfCloser{ours}, nil }), func(int) error { return nil })
				s.need(1)
				conn, err := s.dial(t.Context(), "tcp", "")
				must.OK(t, err)
				if c.reading {
					go func() { _, _ = io.ReadAll(conn) }()
					synctest.Wait()
				}
				defer time.AfterFunc(c.serverCloses, func() { _ = theirs.Close() }).Stop()
				start := time.Now()
				_ = conn.Close()
				if blocked := time.Since(start); blocked != 0 {
					t.Errorf("Close blocked for %v", blocked)
				}
				s.drain()
				if got := time.Since(start); got != c.want {
					t.Errorf("the room was freed after %v, want %v", got, c.want)
				}
			})
		})
	}
}
