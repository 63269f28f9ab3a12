package mongo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/pconn/pconn/drivers/mongo/internal/uri"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// defaultServerLimit is higher than MySQL's, since monitors count too.
const defaultServerLimit = 500

var resolver uri.Resolver = net.DefaultResolver

// connector makes a recipe's clients the connections of a pool.
type connector struct {
	recipe
	driverapi.Attachment[pool.Lease[*client]]
	name     string         // of the pool
	family   keyhash.Secret // the key, without its database and persist id
	registry *pool.Registry
	proven   atomic.Bool  // A client has logged in with these settings.
	maxConns atomic.Int64 // The servers' own limit; 0 if unknown.

	killServers sync.Map // by address; it keeps those alive on which this connector has killed
}

var _ interface {
	pool.Connector[*client]
	pool.Weigher
	pool.Budgeter
	pool.Classifier
	pool.Recycler[*client]
	pool.Inspector[*client]
	driverapi.SlotDialer[*client]
	driverapi.Mover[*client]
	driverapi.Aborter[*client]
	driverapi.Interruptible[*client]
} = (*connector)(nil)

func newConnector(key keyhash.Key, r recipe, opts pool.Options) *connector {
	family := fmt.Sprintf("%q", []string{key.Server(), key.User, key.Password.Reveal(), key.Options.Reveal()})
	return &connector{recipe: r, name: key.String(), family: keyhash.NewSecret(family), registry: opts.Registry}
}

func (k *connector) Weight() int { return len(k.uri.Hosts) * k.layout().weight() }

// Family joins the keys that differ only in their database. That is a handle, and no
// part of a client, so a move has nothing to do.
func (k *connector) Family() driverapi.Family {
	return driverapi.Family{ID: k.family, Cost: driverapi.MoveLocal}
}

func (k *connector) Movable(*client) bool { return true }

func (k *connector) Adopt(context.Context, *client) error { return nil }

func (k *connector) DefaultServerLimit() int { return defaultServerLimit }

// Dial makes a client that belongs to no pool.
func (k *connector) Dial(ctx context.Context) (*client, error) { return k.DialInto(ctx, nil) }

func (k *connector) DialInto(ctx context.Context, slot driverapi.Slot) (dialed *client, err error) {
	uri, err := k.uri.Resolve(ctx, resolver, k.hostCheck)
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		err = unreachable{err} // A failed look-up concerns all keys. A host that was refused concerns only this one.
	}
	if err != nil {
		return nil, err
	}
	o, err := k.options(uri)
	if err != nil {
		return nil, err
	}
	c := &client{uri: func() string { return uri }, login: &login{credentials: k.credentials}, slot: slot}
	if k.shared > 0 {
		c.usage = newUsage(k.registry.Logger(), k.name)
	}
	c.sessions.kill = func(s session) pendingKill { return k.kill(c, s) }
	defer func() {
		if dialed == nil { // Also when a hook of the user's has panicked.
			c.silent.Store(true)
			c.close()
		}
	}()
	err = c.open(ctx, k.recipe, o, func(weight int) error { return pool.Grow(ctx, weight) })
	if err == nil && !k.proven.Swap(true) {
		err = k.readLimit(ctx, c)
	}
	if err != nil {
		if k.blamesServer(c, err) {
			err = unreachable{err}
		}
		return nil, err
	}
	return c, nil
}

// readLimit asks for the server's limit on sockets, which takes the clusterMonitor role.
func (k *connector) readLimit(ctx context.Context, c *client) error {
	status, err := c.run(ctx, statusCommand)
	if mongo.IsNetworkError(err) {
		return err
	}
	c.sessions.loggedOut.Store(false) // The account may lack the role, which is no reason to close the client.
	current, _ := status.Lookup("connections", "current").AsInt64OK()
	available, _ := status.Lookup("connections", "available").AsInt64OK()
	// The budget is for all members together, and each has such a limit.
	k.maxConns.Store((current + available) * int64(c.members.count()))
	return nil
}

func (k *connector) ServerLimits(*client) pool.ServerLimits {
	return pool.ServerLimits{MaxConns: int(k.maxConns.Load())}
}

// unreachable is a dial error that any key of the server would have met.
type unreachable struct{ error }

func (u unreachable) Unwrap() error { return u.error }

// blamesServer tells whether any key's dial would have failed in the same way. Once the server
// has spoken, the cause may be this key's own TLS settings, password or callbacks.
func (k *connector) blamesServer(c *client, err error) bool {
	hasOwnDialer := k.driver != nil && k.driver.Dialer != nil
	if hasOwnDialer || c.sockets.answered.Load() {
		return false
	}
	op, _ := errors.AsType[*net.OpError](err)
	couldNotConnect := op != nil && op.Op == "dial"
	if couldNotConnect || errors.Is(err, context.DeadlineExceeded) {
		return true
	}
	// A server that is full, and a proxy that has none behind it, hang up. But so does
	// a server that wants other TLS settings, so the server is blamed only if these have worked before.
	return hungUp(err) && k.proven.Load()
}

// hungUp tells whether the server took a socket and then closed it. If it is quick about
// that, the error can be the dial's.
func hungUp(err error) bool {
	op, _ := errors.AsType[*net.OpError](err)
	failedOnceOpen := op != nil && (op.Op == "read" || op.Op == "write")
	return failedOnceOpen || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
}

func (k *connector) Classify(err error) pool.Fault {
	if _, ok := errors.AsType[unreachable](err); ok {
		return pool.FaultServer
	}
	return pool.FaultKey
}

func (k *connector) Ping(ctx context.Context, c *client) error {
	// The next borrower must not race the last one's abandoned write. And while kills are
	// slow, this keeps further such writes from piling up on the server.
	c.sessions.awaitKills(ctx)
	pingCtx, release := untilBrokenOff(ctx)
	defer release()
	err := c.ping(pingCtx)
	c.silent.Store(err != nil)
	return err
}

func (k *connector) Reusable(c *client) bool {
	c.sessions.lingerForKills(c.slot)
	works := !c.sessions.broken.Load() && !c.gone()
	asGoodAsNew := !c.leftWork() && !c.wrongUser()
	return works && asGoodAsNew
}

func (k *connector) Interrupted(c *client) bool { return c.sessions.interrupted.Swap(false) }

func (k *connector) Abort(c *client) {
	// The borrower's operations now fail and give their sessions back, but go on on the server.
	c.sessions.abandoned.Store(true)
	c.close()
}

func (k *connector) Close(c *client) error {
	// A client whose ping failed was idle, and a caller may be waiting for its slot.
	idle := c.silent.Load()
	left := c.leftWork()
	c.close()
	if idle {
		return nil
	}
	if left {
		c.sessions.killAll()
	}
	c.sessions.awaitKills(context.Background())
	return nil
}
