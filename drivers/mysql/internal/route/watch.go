package route

import (
	"context"
	"slices"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/driverapi"
)

const (
	// DefaultMaxLag is for a source that sets none.
	DefaultMaxLag = 30 * time.Second

	// tick is how often time is looked at. With roles.Patience it bounds what a silent host
	// costs a read.
	tick = 40 * time.Millisecond
	// calmInterval is the time between two readings of a host, and busyInterval that while
	// callers wait for one.
	calmInterval = 500 * time.Millisecond
	busyInterval = 100 * time.Millisecond
	// minInterval bounds the readings, however many callers ask for one.
	minInterval = 20 * time.Millisecond
	// MinMaxLag is the strictest limit on lag that readings at these intervals can prove.
	MinMaxLag = 5 * tick

	// redialInterval is the least time between two new connections to a host, which find out
	// where its name leads. calmRedialInterval is the time while nobody waits for that.
	redialInterval     = 500 * time.Millisecond
	calmRedialInterval = 5 * time.Second

	// watchIdle ends a watch that no checkout has needed, unless IdleTimeout is shorter.
	watchIdle = 30 * time.Second
)

// watch is a spell during which a cluster's hosts are read. It has one goroutine that keeps
// the time, and one for each reading under way. The cluster's mutex guards it.
type watch struct {
	cluster  *Cluster
	ctx      context.Context
	stop     context.CancelFunc
	watchers []*watcher // by host

	// From the source whose checkout began it.
	controls               driverapi.Controls
	pingTimeout, idleAfter time.Duration

	// What its callers have wanted.
	lastCall                              time.Time
	wantsPrimary, wantsAny, wantsReplicas bool
	maxLag                                time.Duration // the strictest

	// The accounts that its callers have brought, in the order in which they are tried.
	own    offer // the user's choice for the purpose
	served offer // of the latest caller who got a connection
	latest offer
	reader offer // of the latest caller who wanted replicas, which is likeliest to have the grant

	published []driverapi.Host
}

// offer is a caller's account. It lapses, since its tenant may have been off-boarded meanwhile.
type offer struct {
	account Account
	at      time.Time
}

const offerLife = time.Second

func (o offer) get(now time.Time) Account {
	if now.Sub(o.at) > offerLife {
		return nil
	}
	return o.account
}

func startWatchLocked(c *Cluster, k *call) *watch {
	w := &watch{
		cluster:     c,
		controls:    k.source.Controls(0),
		pingTimeout: k.settings.PingTimeout,
		idleAfter:   min(k.settings.IdleTimeout, watchIdle),
		maxLag:      roles.Endless,
	}
	w.ctx, w.stop = context.WithCancel(context.Background())
	c.table.Begin(k.began)
	c.refusals.expire(k.began)
	for i, h := range c.hosts {
		h.Pulse.Heard()
		w.watchers = append(w.watchers, &watcher{cluster: c, watch: w, host: i, dialedAt: k.began, trials: make(map[Identity]*login)})
	}
	go w.keepTime()
	return w
}

// welcomeLocked notes what a new caller wants, and takes up its account where one is needed.
func (w *watch) welcomeLocked(k *call) {
	w.latest = offer{k.source, k.began}
	if own := k.settings.WatchAccount; own != nil {
		w.own = offer{own, k.began}
	}
	firstReader := k.want.Target.WantsReplica() && !w.wantsReplicas
	w.wantsPrimary = w.wantsPrimary || k.want.Target == roles.Primary
	w.wantsAny = w.wantsAny || k.want.Target == roles.Any || k.want.WritesToAny
	if k.want.Target.WantsReplica() {
		w.wantsReplicas, w.reader = true, w.latest
		w.maxLag = min(w.maxLag, k.want.MaxLag)
	}
	for _, host := range w.watchers {
		if host.current == nil || firstReader {
			host.stepLocked(k.began, calm)
		}
	}
}

// withdrawLocked lets go of an account that an operator has shut out. The watcher of a host
// that is down has no connection through which to find that out.
func (w *watch) withdrawLocked(id Identity) {
	for _, host := range w.watchers {
		if host.current != nil && host.current.id == id && w.cluster.table.Down(host.host) {
			host.dropCurrentLocked()
		}
	}
	for _, o := range []*offer{&w.own, &w.served, &w.latest, &w.reader} {
		if o.account != nil && o.account.Identity() == id {
			*o = offer{}
		}
	}
}

func (w *watch) keepTime() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for w.ctx.Err() == nil {
		select {
		case <-ticker.C:
		case <-w.cluster.registry.Done():
		}
		w.tick()
	}
}

func (w *watch) tick() {
	c := w.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	idle := len(c.calls) == 0 && now.Sub(w.lastCall) > w.idleAfter
	if idle || isClosed(c.registry.Done()) {
		w.endLocked()
		return
	}
	c.refusals.expire(now)
	c.updateLocked(now)
	w.stepLocked(now)
}

func (w *watch) endLocked() {
	w.stop()
	for _, host := range w.watchers {
		host.dropCurrentLocked()
	}
	w.controls.SetHosts(w.cluster.name, nil)
	w.cluster.watch = nil
}

// pace says whether callers are held up for want of a host.
type pace bool

const (
	calm   pace = false
	urgent pace = true
)

// stepLocked begins the readings that are due.
func (w *watch) stepLocked(now time.Time) {
	c := w.cluster
	p, wantsWriter := calm, false
	for k := range c.calls {
		if k.heldUpLocked(now) {
			lacksWriter := k.want.Target != roles.Replica && c.table.Writer(k.want) == roles.None
			p, wantsWriter = urgent, wantsWriter || lacksWriter
		}
	}
	// An open connection stays with its server when the name moves to another.
	switch {
	case wantsWriter && !c.table.SomePending():
		w.redialOlderLocked(redialInterval, now)
	case w.wantsPrimary && !c.table.SomeWritable():
		w.redialOlderLocked(calmRedialInterval, now)
	}
	for _, host := range w.watchers {
		host.stepLocked(now, p)
	}
}

// hurryLocked reads every host as soon as it may, for a caller who begins to wait.
func (w *watch) hurryLocked(now time.Time) {
	for _, host := range w.watchers {
		host.nudged = true
		host.stepLocked(now, calm)
	}
}

func (w *watch) redialAllLocked() {
	for _, host := range w.watchers {
		host.redial = true
	}
}

func (w *watch) redialOlderLocked(age time.Duration, now time.Time) {
	for _, host := range w.watchers {
		host.redial = host.redial || now.Sub(host.dialedAt) >= age
	}
}

// intervalLocked returns the time between two readings of a host. A replica's lag is proven
// only up to the primary's latest reading, so a strict limit needs frequent ones.
func (w *watch) intervalLocked(p pace) time.Duration {
	interval := min(calmInterval, w.maxLag/4)
	if p == urgent {
		interval = min(interval, busyInterval)
	}
	return interval - tick/2 // so that the nearest tick takes it
}

// publishLocked shows the hosts in the registry's Info.
func (w *watch) publishLocked(now time.Time) {
	c := w.cluster
	want := roles.Want{Target: roles.PreferReplica, WritesToAny: w.wantsAny, MaxLag: DefaultMaxLag}
	if w.wantsPrimary {
		want.Target = roles.Primary
	}
	if w.wantsReplicas {
		want.MaxLag = w.maxLag
	}
	hosts := make([]driverapi.Host, len(c.hosts))
	for i, h := range c.hosts {
		s := c.table.Status(i, want, now)
		hosts[i] = driverapi.Host{Server: h.Name, Role: s.Role, Lag: s.Lag, LagUnknown: !s.LagKnown}
	}
	if !slices.Equal(hosts, w.published) {
		w.published = hosts
		w.controls.SetHosts(c.name, hosts)
	}
}
