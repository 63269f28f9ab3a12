package mongo

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
	"github.com/pconn/pconn/internal/driverapi"
)

// disconnectTimeout is how long Disconnect may talk to the server, and wait for it to close
// its end of the sockets, before they are closed regardless.
const disconnectTimeout = 250 * time.Millisecond

var (
	pingCommand   = command("ping")
	helloCommand  = command("hello")
	statusCommand = command("serverStatus")

	// Any member will do while there is no primary, so secondary reads go on in an election.
	anyMember = options.RunCmd().SetReadPreference(readpref.PrimaryPreferred())

	errSteppedDown = errors.New("the primary has stepped down")
)

func command(name string) bson.Raw {
	doc, _ := bson.Marshal(bson.D{{Key: name, Value: 1}}) // A number always encodes.
	return doc
}

// client is one connection of a pool: a client of the official driver, with what
// watches its sockets, servers and sessions.
type client struct {
	uri      func() string // as resolved; a function, so that nothing prints it
	login    *login
	slot     driverapi.Slot                 // nil for a client that is no connection of a pool
	handle   atomic.Pointer[mongo.Database] // the one that was last asked for
	admin    *mongo.Database
	sockets  *sockets
	spares   spares
	pinger   heldPinger
	members  members
	sessions sessions
	usage    *usage      // nil unless the client is a shared one
	silent   atomic.Bool // Its dial or its last ping failed.
	opened   time.Time
}

// open connects c and logs in. It gives up as soon as every member is found down, or
// grow has no room for those that it finds.
func (c *client) open(ctx context.Context, r recipe, o *options.ClientOptions, grow func(weight int) error) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	var opened atomic.Bool
	// Dials and logins belong to the caller's trace only while the client is being opened.
	traced := func(socketCtx context.Context) context.Context {
		if opened.Load() {
			return socketCtx
		}
		return withValues{socketCtx, ctx}
	}
	if r.credentials != nil && o.Auth != nil {
		c.login.install(o.Auth, traced)
	}
	c.sockets = newSockets(o.Dialer, func(weight int) error {
		// A dial that has failed for lack of room must not ask again. The pool repeats the dial
		// only if its last attempt to grow was refused.
		if !opened.Load() && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		err := grow(weight)
		if err != nil {
			abort(err)
		}
		return err
	})
	c.members.route = route{r.driver, r.uri.TLSOptions()}
	o.Dialer = dialFunc(func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := c.members.mayDial(address); err != nil {
			return nil, err
		}
		return c.sockets.dial(traced(ctx), network, address)
	})
	if c.usage != nil {
		o.Monitor = c.usage.monitor(o.Monitor)
	}
	o.Monitor = c.sessions.monitor(o.Monitor)
	r.loadBalanced = valueOf(o.LoadBalanced) // A TXT record may have set it.
	layout := r.layout()
	o.SetServerMonitoringMode(layout.monitoring).SetMaxPoolSize(uint64(layout.most))
	if r.shared == 0 {
		o.SetMaxConnecting(1)
	}
	c.pinger.client = c
	runsManyAtOnce := r.shared > 0 || r.loadBalanced
	c.spares.init(c, layout, func() bool { return runsManyAtOnce || c.sessions.awaitsLateReply() })
	o.PoolMonitor = c.spares.monitor(o.PoolMonitor)
	o.ServerMonitor = c.members.monitor(o.ServerMonitor, func(servers []event.ServerDescription) {
		c.sockets.need(len(servers) * layout.weight())
		c.spares.setServers(servers)
	})
	defer c.members.onOutage(abort)()

	official, err := mongo.Connect(o)
	if err != nil {
		c.sockets.close()
		return shim.WithoutPassword(err)
	}
	c.admin = official.Database("admin")
	// The driver logs in when it first needs a socket.
	_, err = c.run(ctx, pingCommand)
	if errors.Is(ctx.Err(), context.Canceled) {
		err = context.Cause(ctx)
	}
	opened.Store(err == nil)
	c.opened = time.Now()
	return err
}

// withValues is a context that also has the values of another.
type withValues struct {
	context.Context
	values context.Context
}

func (w withValues) Value(key any) any {
	if value := w.Context.Value(key); value != nil {
		return value
	}
	return w.values.Value(key)
}

func (c *client) database(name string) *mongo.Database {
	db := c.handle.Load()
	if db == nil || db.Name() != name {
		db = c.admin.Client().Database(name)
		c.handle.Store(db)
	}
	return db
}

func (c *client) run(ctx context.Context, command any) (bson.Raw, error) {
	return c.admin.RunCommand(ctx, command, anyMember).Raw()
}

// untilBrokenOff returns a context that is cancelled when that of a ping ends, and has neither
// its deadline nor its values. The deadline says only when the ping is late. The driver would
// cut the ping off there, and without a deadline it heeds nothing but a cancellation.
func untilBrokenOff(ping context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(ping, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// ping checks the socket that the next write would use. A client that polls hears of
// a step-down only seconds later, so it asks a primary whether it still is one.
func (c *client) ping(ctx context.Context) error {
	if err := c.members.allLost(); err != nil {
		return err
	}
	if !c.members.hasPrimary.Load() {
		_, err := c.run(ctx, pingCommand)
		return err
	}
	reply, err := c.run(ctx, helloCommand)
	if writable, _ := reply.Lookup("isWritablePrimary").BooleanOK(); err == nil && !writable {
		return errSteppedDown
	}
	return err
}

// leftWork tells whether a borrower may have left something on the server.
func (c *client) leftWork() bool {
	// pconn's own commands take sessions too, and one may start or end at any moment. So they
	// are counted before and after the sessions are, and only the lesser number is excused.
	own := c.sessions.errands.Load()
	open := int64(c.admin.Client().NumberSessionsInProgress())
	borrowerHasSessions := open > min(own, c.sessions.errands.Load())
	return borrowerHasSessions || c.sessions.unfinished()
}

// wrongUser tells whether the client is logged in otherwise than a new one would be.
func (c *client) wrongUser() bool {
	return c.sessions.loggedOut.Load() || c.login.outdated.Load()
}

// gone tells whether the client can never work again: pconn or a borrower has closed it,
// or the driver has struck out its last member, which it does for good.
func (c *client) gone() bool {
	closed := c.members.disconnected.Load() || c.sockets.closed.Err() != nil
	return closed || c.members.count() == 0
}

// close returns once the sockets are closed and the driver's goroutines have ended.
func (c *client) close() {
	if c.admin == nil {
		return
	}
	// If an operation is under way, Disconnect spins until its context's deadline, so that
	// context has none. Disconnect also blocks on a silent server until the sockets are closed.
	ctx, cancel := context.WithCancel(context.Background())
	hangUp := func() {
		cancel()
		c.sockets.close()
	}
	defer hangUp()
	switch {
	case c.silent.Load():
		hangUp()
	case c.leftWork():
		// The sockets are left to Disconnect. An operation that lost its socket any sooner
		// would look for another server, and go on looking for 30 s after the client is closed.
		cancel()
	}
	defer time.AfterFunc(disconnectTimeout, hangUp).Stop()
	c.spares.close()
	if !c.members.disconnected.Load() {
		_ = c.admin.Client().Disconnect(ctx) // It fails only if a borrower is doing the same.
	}
	c.sockets.drain()
}
