package mongo_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"sync"

	"go.uber.org/goleak"

	"github.com/pconn/pconn/pool"
)

// adminGoroutines come and go with the heartbeats of the servers' own clients.
var adminGoroutines = []goleak.Option{
	goleak.IgnoreAnyFunction("go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology.checkServerWithSignal.func1"),
	goleak.IgnoreAnyFunction("go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology.(*contextDoneListener).Listen"),
}

func inUse(reg *pool.Registry) (n int) {
	for _, p := range reg.Info().Pools {
		n += p.InUse
	}
	return n
}

// socketCounter counts sockets at the moment that they open and close, which neither a
// server nor a proxy can.
type socketCounter struct {
	mu         sync.Mutex
	open, most int
}

func (c *socketCounter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	c.add(1)
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		c.add(-1)
		return nil, err
	}
	return countedConn{conn, sync.OnceFunc(func() { c.add(-1) })}, nil
}

func (c *socketCounter) add(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open += n
	c.most = max(c.most, c.open)
}

func (c *socketCounter) peak() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.most
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
