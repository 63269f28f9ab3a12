package fleet_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/fleet/internal/protocol"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

var sharedEtcd = server.Share(server.EtcdConfig{})

func TestMain(m *testing.M) {
	if settings := os.Getenv(childEnv); settings != "" {
		os.Exit(runChild(settings))
	}
	if settings := os.Getenv(writerEnv); settings != "" {
		os.Exit(runWriter(settings))
	}
	code := server.Run(m)
	if err := goleak.Find(); code == 0 && err != nil {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

// database stands for a server, and counts its sockets from the start of a dial
// to the end of a close.
type database struct {
	mu         sync.Mutex
	open, peak int
}

func (d *database) add(sockets int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open += sockets
	d.peak = max(d.peak, d.open)
}

func (d *database) counts() (open, peak int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.open, d.peak
}

func (d *database) resetPeak() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.peak = d.open
}

type connector struct {
	node   *node
	weight int
}

func (c connector) Weight() int                          { return c.weight }
func (c connector) Ping(context.Context, struct{}) error { return nil }

func (c connector) Dial(context.Context) (struct{}, error) {
	c.node.dials.Add(1)
	c.node.db.add(c.weight)
	return struct{}{}, nil
}

func (c connector) Close(struct{}) error {
	time.Sleep(5 * time.Millisecond) // A promise to close is not a closed socket.
	c.node.db.add(-c.weight)
	return nil
}

// cluster is a fleet in one process. When its test ends, it checks that the budget held.
type cluster struct {
	t      *testing.T
	etcd   string
	cfg    fleet.Config // for the next node
	db     database
	admin  *clientv3.Client
	writes atomic.Int64 // transactions, refused ones too
	calls  atomic.Int64 // requests other than keep-alives and watches
}

var clusters atomic.Int64

func newCluster(t *testing.T, budget int) *cluster {
	return newClusterOn(t, sharedEtcd.Get(t).Addr, budget)
}

func newClusterOn(t *testing.T, etcd string, budget int) *cluster {
	// No lease expires by accident, however slow the machine.
	c := &cluster{t: t, etcd: etcd, cfg: fleet.Config{
		Server: "db.example:3306", MaxConns: budget, TTL: 5 * time.Minute, Prefix: fmt.Sprintf("/test/%d", clusters.Add(1)),
	}}
	c.admin = newClient(t, etcd)
	t.Cleanup(func() {
		if _, peak := c.db.counts(); peak > budget {
			t.Errorf("the server had %d sockets, over a budget of %d", peak, budget)
		}
	})
	return c
}

func newClient(t *testing.T, endpoint string, options ...grpc.DialOption) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, Logger: zap.NewNop(), DialOptions: options})
	must.OK(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (c *cluster) count(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	c.calls.Add(1)
	if strings.HasSuffix(method, "/Txn") {
		c.writes.Add(1)
	}
	return invoke(ctx, method, req, reply, cc, opts...)
}

// records returns the members' records in etcd.
func (c *cluster) records() map[string]protocol.Record {
	ctx, cancel := context.WithTimeout(c.t.Context(), 30*time.Second)
	defer cancel()
	got, err := c.admin.Get(ctx, c.cfg.Prefix+"/", clientv3.WithPrefix())
	must.OK(c.t, err)
	records := map[string]protocol.Record{}
	for _, kv := range got.Kvs {
		if strings.HasPrefix(string(kv.Key), c.cfg.Prefix+"/%") { // A key of the rules.
			continue
		}
		var r protocol.Record
		must.OK(c.t, json.Unmarshal(kv.Value, &r))
		records[string(kv.Key)] = r
	}
	return records
}

// node stands for a process.
type node struct {
	*cluster
	cfg           fleet.Config
	address       string // of its server
	reg           *pool.Registry
	client        *clientv3.Client
	member        *fleet.Member
	rules         *fleet.Rules
	log           probe.Log
	dials, served atomic.Int64
}

func (c *cluster) node() *node { return c.nodeVia(c.etcd) }

func (c *cluster) nodeVia(endpoint string) *node {
	n := &node{cluster: c, cfg: c.cfg, address: c.cfg.Server}
	n.client = newClient(c.t, endpoint, grpc.WithChainUnaryInterceptor(c.count))
	n.reg = testreg.New(c.t, pool.Config{MaxConns: pool.Unlimited, MaxConnsPerServer: 1000, Logger: n.log.Logger()})
	return n
}

// tryJoin ends Join's context as soon as it returns.
func (n *node) tryJoin(timeout time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(n.t.Context(), timeout)
	defer cancel()
	n.member, err = fleet.Join(ctx, n.client, n.reg, n.cfg)
	return err
}

func (n *node) join() *node {
	n.t.Helper()
	must.OK(n.t, n.tryJoin(2*time.Minute))
	return n
}

func (n *node) pool(name string, weight, maxOpen int) *pool.Pool[struct{}] {
	key := keyhash.Key{Driver: "fake", Hosts: []string{n.address}, User: "alice", Password: keyhash.NewSecret("hunter2"), Database: name}
	p, err := pool.For[struct{}](key, connector{n, weight}, pool.Options{
		Registry: n.reg, MaxOpen: maxOpen, WaitTimeout: pool.Never, DialTimeout: time.Hour, PingTimeout: time.Hour,
	})
	must.OK(n.t, err)
	return p
}

// hold takes connections and keeps them until release is called.
func (n *node) hold(count int) (release func()) {
	p := n.pool("held", 1, pool.Unlimited)
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*time.Minute)
	defer cancel()
	leases := make([]pool.Lease[struct{}], count)
	release = func() {
		for _, lease := range leases {
			lease.Release()
		}
	}
	for i := range leases {
		var err error
		leases[i], err = p.Acquire(ctx)
		must.OK(n.t, err)
	}
	n.t.Cleanup(release)
	return release
}

// load keeps callers busy until stop is called.
func (n *node) load(callers int) (stop func()) {
	return n.loadOn(n.pool("shop", 1, pool.Unlimited), callers)
}

func (n *node) loadOn(p *pool.Pool[struct{}], callers int) (stop func()) {
	ctx, cancel := context.WithCancel(n.t.Context())
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for ctx.Err() == nil {
				lease, err := p.Acquire(ctx)
				if err != nil {
					if ctx.Err() == nil {
						n.t.Errorf("a caller got %v", err)
					}
					return
				}
				n.served.Add(1)
				time.Sleep(50 * time.Millisecond)
				lease.Release()
			}
		})
	}
	stop = func() { cancel(); wg.Wait() }
	n.t.Cleanup(stop)
	return stop
}

func (n *node) info() pool.ServerInfo {
	if servers := n.reg.Info().Servers; len(servers) > 0 {
		return servers[0]
	}
	return pool.ServerInfo{}
}

// has waits until the node has that share, and as many sockets.
func (n *node) has(sockets int) {
	n.t.Helper()
	n.await(fmt.Sprint("a share of ", sockets), func(s pool.ServerInfo) bool {
		return s.Share.Sockets == sockets && s.Sockets == sockets
	})
}

func (n *node) isHealthy(want bool) {
	n.t.Helper()
	n.await(fmt.Sprint("health ", want), func(s pool.ServerInfo) bool { return s.Share.Healthy == want })
}

func (n *node) await(what string, cond func(pool.ServerInfo) bool) {
	n.t.Helper()
	var last pool.ServerInfo
	err := server.Poll(n.t.Context(), func(context.Context) error {
		if last = n.info(); last.Share == nil || !cond(last) {
			return fmt.Errorf("%d sockets, share %+v", last.Sockets, last.Share)
		}
		return nil
	})
	if err != nil {
		n.t.Fatalf("waiting for %s: %v\n%s", what, err, n.log.String())
	}
}

// serves waits for that many more checkouts. Each takes 50 ms of a connection.
func (n *node) serves(more int64) {
	n.t.Helper()
	goal := n.served.Load() + more
	server.Eventually(n.t, "callers are served", func() bool { return n.served.Load() >= goal })
}

func (n *node) logs(text string) {
	n.t.Helper()
	server.Eventually(n.t, "the log says "+text, func() bool { return strings.Contains(n.log.String(), text) })
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.HasPrefix(err.Error(), "pconn: ") || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("got %v, want an error with %q and no password", err, text)
	}
}
