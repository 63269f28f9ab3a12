package mongo

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/internal/killqueue"
	"github.com/pconn/pconn/internal/perregistry"
	"github.com/pconn/pconn/keyhash"
)

// killTimeout bounds a killer's login, and each of its commands.
const killTimeout = 3 * time.Second

// killConfig has one killer for an account, which stays a while: its login takes two sockets
// and much hashing, and one command ends any number of sessions.
var killConfig = killqueue.Config{
	Batch:      maxSessions,
	PerAccount: 1,
	// The wait also lets a command that has only just been sent reach the server before its kill does.
	Gather: 10 * time.Millisecond,
	Linger: time.Second,
}

// killServer is what a registry's pools have in common for their kills on one address.
type killServer struct {
	queue   *killqueue.Queue[sessionID]
	logMiss sync.Once
}

var killServers perregistry.Map[killServer]

// killServer returns that of an address, which then lasts as long as the connector.
func (k *connector) killServer(address string) *killServer {
	server := killServers.Get(k.registry, address, func() *killServer {
		return &killServer{queue: killqueue.New[sessionID](killConfig)}
	})
	k.killServers.Store(address, server)
	return server
}

// kill queues one of c's sessions to be ended, and returns at once.
func (k *connector) kill(c *client, s session) pendingKill {
	server := k.killServer(s.address)
	// The user is no part of the family if Config.Credentials chose it.
	account := keyhash.Key{Options: k.family, User: c.login.name()}
	return server.queue.Add(killqueue.Order[sessionID]{
		Target:   s.id,
		Account:  account.Digest(),
		LogIn:    func() (killqueue.Killer[sessionID], error) { return k.newKiller(c, s.address) },
		Shutdown: k.registry.Done(),
		Missed: func(reason error) {
			c.slot.KillMissed()
			server.logMiss.Do(func() {
				k.registry.Logger().Warn("pconn: the sessions that a borrower left could not be killed, and may still run or hold locks; further misses on this server are only counted",
					"pool", k.name, "server", s.address, "error", reason.Error())
			})
		},
	})
}

// pendingKill is closed once a kill has been done or given up.
type pendingKill <-chan struct{}

func (p pendingKill) over() bool {
	select {
	case <-p:
		return true
	default:
		return false
	}
}

// killer ends one account's sessions on one server, from a client of its own, beyond the
// budget. The sessions' own client may be closed, blocked, or held to the strict Stable API.
type killer struct {
	origin     *client // logs in as this one does
	client     *client
	overdrafts []func()
}

func (k *connector) newKiller(origin *client, address string) (killqueue.Killer[sessionID], error) {
	kl := &killer{origin: origin}
	if err := kl.try(func(ctx context.Context) error { return kl.logIn(ctx, k.recipe, address) }); err != nil {
		kl.LogOut()
		return nil, err
	}
	return kl, nil
}

func (k *killer) logIn(ctx context.Context, r recipe, address string) error {
	r.shared = 0
	r.monitoring = ""
	o, err := r.options(k.origin.uri())
	if err != nil {
		return err
	}
	if !valueOf(o.LoadBalanced) {
		o.SetHosts([]string{address}).SetDirect(true)
	}
	if api := o.ServerAPIOptions; api != nil {
		// killSessions is in no version of the API, but the server may require one to be named.
		o.ServerAPIOptions = options.ServerAPI(api.ServerAPIVersion)
	}
	k.client = &client{uri: k.origin.uri, login: k.origin.login}
	return k.client.open(ctx, r, o, k.overdraw)
}

func (k *killer) overdraw(sockets int) error {
	for len(k.overdrafts) < sockets {
		k.overdrafts = append(k.overdrafts, k.origin.slot.Overdraw())
	}
	return nil
}

func (k *killer) Kill(sessions []sessionID) []error {
	var ids bson.A
	for _, id := range sessions {
		ids = append(ids, bson.D{{Key: "id", Value: bson.Binary{Subtype: bson.TypeBinaryUUID, Data: id[:]}}})
	}
	err := k.try(func(ctx context.Context) error {
		_, err := k.client.run(ctx, bson.D{{Key: "killSessions", Value: ids}})
		return err
	})
	return slices.Repeat([]error{err}, len(sessions))
}

// try runs one step within killTimeout. A server that is full hangs up without a word.
func (k *killer) try(step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	err := recovered(ctx, "a monitor", step)
	if err == nil {
		return nil
	}
	if k.client != nil {
		k.client.silent.Store(true)
	}
	if hungUp(err) {
		return killqueue.FullError{Err: err}
	}
	return err
}

func (k *killer) LogOut() {
	if k.client != nil {
		k.client.close()
	}
	for _, release := range k.overdrafts {
		release()
	}
}
