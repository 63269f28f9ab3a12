package fleet_test

import (
	"context"
	"path"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

// traffic counts what a client sends to etcd.
type traffic struct{ requests, renewals atomic.Int64 }

func (tr *traffic) client(t *testing.T, endpoint, user, password string) *clientv3.Client {
	unary := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		tr.requests.Add(1)
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	streams := func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, cc, method, opts...)
		if err == nil && path.Base(method) == "LeaseKeepAlive" {
			stream = countedStream{stream, &tr.renewals}
		}
		return stream, err
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{endpoint}, Username: user, Password: password, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(unary), grpc.WithChainStreamInterceptor(streams)},
	})
	must.OK(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (tr *traffic) renews(t *testing.T, more int64) {
	t.Helper()
	goal := tr.renewals.Load() + more
	server.Eventually(t, "the lease is renewed", func() bool { return tr.renewals.Load() >= goal })
}

type countedStream struct {
	grpc.ClientStream
	sent *atomic.Int64
}

func (s countedStream) SendMsg(m any) error {
	s.sent.Add(1)
	return s.ClientStream.SendMsg(m)
}

// privateNode has an etcd of its own.
func privateNode(t *testing.T) *node {
	return newClusterOn(t, server.Start(t, server.EtcdConfig{Flags: []string{"--bcrypt-cost=4"}}).Addr, 10).node()
}

// admitOnlyRoot turns etcd's authentication on.
func (c *cluster) admitOnlyRoot() {
	t := c.t
	_, err := c.admin.UserAdd(t.Context(), "root", "hunter2")
	must.OK(t, err)
	_, err = c.admin.RoleAdd(t.Context(), "root")
	must.OK(t, err)
	_, err = c.admin.UserGrantRole(t.Context(), "root", "root")
	must.OK(t, err)
	_, err = c.admin.AuthEnable(t.Context())
	must.OK(t, err)
}

// onlyRenews waits for a stretch without requests. A stall of the machine can
// fail a renewal, after which some are due.
func (tr *traffic) onlyRenews(t *testing.T) {
	t.Helper()
	for range 5 {
		requests := tr.requests.Load()
		if tr.renews(t, 3); tr.requests.Load() == requests {
			return
		}
	}
	t.Errorf("%d requests beside %d renewals", tr.requests.Load(), tr.renewals.Load())
}

// The client logs in for each new stream, which costs etcd a password hash and a write.
func TestRenewalsSeldomLogIn(t *testing.T) {
	t.Parallel()
	var tr traffic
	n := privateNode(t)
	n.admitOnlyRoot()
	n.client, n.cfg.TTL = tr.client(t, n.etcd, "root", "hunter2"), 3*time.Second
	n.join()
	tr.onlyRenews(t)
	requests := tr.requests.Load()
	server.Eventually(t, "a login keeps the token fresh", func() bool { return tr.requests.Load() > requests })
}

// A stream keeps the token that it began with, and etcd refuses new watches on it
// once that is no good.
func TestWatchDoesNotShareAnOldStream(t *testing.T) {
	t.Parallel()
	var tr traffic
	n := privateNode(t)
	n.client, n.cfg.TTL = tr.client(t, n.etcd, "root", "hunter2"), 3*time.Second
	<-n.client.Watch(clientv3.WithRequireLeader(t.Context()), "/elsewhere", clientv3.WithCreatedNotify())
	n.admitOnlyRoot()
	n.join()
	tr.onlyRenews(t)
}
