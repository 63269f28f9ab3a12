package mongo

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
	"weak"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

const (
	// maxKillers is how many may be logged in to a server at once, each with two sockets.
	maxKillers = 4
	// killDelay gathers a batch. It also lets a command that has only just been sent reach
	// the server before its kill does.
	killDelay = 10 * time.Millisecond
	// killerIdle is how long a killer stays logged in for the next batch.
	killerIdle = time.Second

	killTurnTimeout = 10 * time.Second
	killTimeout     = 3 * time.Second
)

// killers has those that are at work, by the address of their server.
var killers = struct {
	sync.Mutex
	servers map[string]*killServer
}{servers: map[string]*killServer{}}

type killServer struct {
	turns    chan struct{} // holds a token for each killer that may log in
	accounts map[account]*killer
}

// account is whose sessions a killer can end: without a special role, only its own user's.
type account struct {
	registry *pool.Registry
	family   keyhash.Secret
	user     string // if Config.Credentials chose it
}

// killer ends one account's sessions on one server, from a client of its own, beyond the
// budget. The sessions' own client may be closed, blocked, or held to the strict Stable API.
type killer struct {
	account   account
	address   string
	server    *killServer
	connector *connector
	origin    *client // logs in as this one does
	wake      chan struct{}
	next      *killBatch // guarded by killers

	hasTurn    bool
	client     *client
	overdrafts []func()
}

// killBatch is the sessions of one killSessions command.
type killBatch struct {
	ids   bson.A
	slots []driverapi.Slot // of each session's client
	done  chan struct{}
}

func (b *killBatch) over() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// kill queues one of c's sessions to be ended, and returns at once.
func (k *connector) kill(c *client, s session) *killBatch {
	owner := account{k.registry, k.family, c.login.name()}
	killers.Lock()
	defer killers.Unlock()
	server := killers.servers[s.address]
	if server == nil {
		server = &killServer{turns: make(chan struct{}, maxKillers), accounts: map[account]*killer{}}
		killers.servers[s.address] = server
	}
	kl := server.accounts[owner]
	if kl == nil {
		kl = &killer{account: owner, address: s.address, server: server, connector: k, origin: c, wake: make(chan struct{}, 1)}
		server.accounts[owner] = kl
		go kl.run()
		if len(server.accounts) == maxKillers+1 {
			for _, other := range server.accounts {
				other.signal() // The idle ones give up their turns.
			}
		}
	}
	if kl.next == nil {
		kl.next = &killBatch{done: make(chan struct{})}
		kl.signal()
	}
	kl.next.ids = append(kl.next.ids, bson.D{{Key: "id", Value: bson.Binary{Subtype: bson.TypeBinaryUUID, Data: s.id[:]}}})
	kl.next.slots = append(kl.next.slots, c.slot)
	return kl.next
}

func (k *killer) signal() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

func (k *killer) run() {
	defer k.endTurn()
	for k.awaitBatch() {
		time.Sleep(killDelay)
		err := k.takeTurn()
		batch := k.takeBatch()
		if err == nil {
			err = k.send(batch)
		}
		if err != nil {
			k.missed(batch, err)
		}
		close(batch.done)
		if err != nil || k.crowded() {
			k.endTurn()
		}
	}
}

// missedOn has the servers on which a registry has logged a kill that missed.
var missedOn sync.Map

// missed counts each session of a batch that was not killed, and logs why, once for each server.
func (k *killer) missed(batch *killBatch, why error) {
	for _, slot := range batch.slots {
		slot.KillMissed()
	}
	type server struct {
		registry weak.Pointer[pool.Registry]
		address  string
	}
	registry := k.account.registry
	key := server{weak.Make(registry), k.address}
	if _, logged := missedOn.LoadOrStore(key, true); logged {
		return
	}
	runtime.AddCleanup(registry, func(key server) { missedOn.Delete(key) }, key)
	registry.Logger().Warn("pconn: the sessions that a borrower left could not be killed, and may still run or hold locks; further misses on this server are only counted",
		"pool", k.connector.name, "server", k.address, "error", why.Error())
}

// awaitBatch returns false, and strikes the killer out, if no more work comes.
func (k *killer) awaitBatch() bool {
	idle := time.After(killerIdle)
	for stay := k.hasTurn; ; {
		killers.Lock()
		work := k.next != nil
		leave := !work && (!stay || len(k.server.accounts) > maxKillers)
		if leave {
			delete(k.server.accounts, k.account)
		}
		killers.Unlock()
		if work || leave {
			return work
		}
		select {
		case <-k.wake:
		case <-idle:
			stay = false
		case <-k.account.registry.Done():
			stay = false
		}
	}
}

func (k *killer) crowded() bool {
	killers.Lock()
	defer killers.Unlock()
	return len(k.server.accounts) > maxKillers
}

func (k *killer) takeBatch() *killBatch {
	killers.Lock()
	defer killers.Unlock()
	batch := k.next
	k.next = nil
	return batch
}

func (k *killer) takeTurn() error {
	if k.hasTurn {
		return nil
	}
	select {
	case k.server.turns <- struct{}{}:
		k.hasTurn = true
		return nil
	case <-time.After(killTurnTimeout):
		return errors.New("the kills of other accounts took all the time")
	}
}

func (k *killer) endTurn() {
	k.logOut()
	killers.Lock()
	defer killers.Unlock()
	if k.hasTurn {
		<-k.server.turns
		k.hasTurn = false
	}
	if len(k.server.accounts) == 0 && len(k.server.turns) == 0 && killers.servers[k.address] == k.server {
		delete(killers.servers, k.address)
	}
}

// send tries again while the server hangs up, as one that is full does.
func (k *killer) send(batch *killBatch) error {
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	for pause := killDelay; ; pause *= 2 {
		err := recovered(ctx, "a monitor", func(ctx context.Context) error {
			if err := k.logIn(ctx); err != nil {
				return err
			}
			_, err := k.client.run(ctx, bson.D{{Key: "killSessions", Value: batch.ids}})
			return err
		})
		if err == nil {
			return nil
		}
		if k.client != nil {
			k.client.silent.Store(true)
		}
		k.logOut()
		if !hungUp(err) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return err
		}
	}
}

func (k *killer) logIn(ctx context.Context) error {
	if k.client != nil {
		return nil
	}
	r := k.connector.recipe
	r.shared = 0
	r.monitoring = ""
	o, err := r.options(k.origin.uri())
	if err != nil {
		return err
	}
	if !valueOf(o.LoadBalanced) {
		o.SetHosts([]string{k.address}).SetDirect(true)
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

func (k *killer) logOut() {
	if k.client != nil {
		k.client.close()
		k.client = nil
	}
	for _, release := range k.overdrafts {
		release()
	}
	k.overdrafts = nil
}
