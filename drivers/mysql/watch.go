package mysql

import (
	"context"
	"errors"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/roles"
	"github.com/pconn/pconn/pool"
)

// A watch is one goroutine for each host, which reads it with the account of some tenant,
// and one that keeps the time.
const (
	// calmInterval is the time between two readings of a host.
	calmInterval = 500 * time.Millisecond
	// watchTick is that time while callers wait for a host, and how often silence is noticed.
	watchTick = 100 * time.Millisecond
	// minInterval bounds the readings however many callers ask for one.
	minInterval = 20 * time.Millisecond
	// watchIdle ends a watch that no checkout has needed, unless IdleTimeout is shorter.
	watchIdle = 30 * time.Second
	// refusalLife is how long an account that a host has refused is not tried there again.
	refusalLife = time.Second
	// longestHold keeps a watcher's lease from passing for a leak.
	longestHold = 5 * time.Second
	// lagRetry is how often another account is tried, while none may read a replica's lag.
	lagRetry = 5 * time.Second
)

// startWatchLocked takes the watch's settings, and its first accounts, from r.
func (c *cluster) startWatchLocked(r *router) {
	options := r.members[0].options
	c.controls = r.members[0].pool
	c.pingTimeout = setting(options.PingTimeout, time.Second)
	c.idleAfter = min(setting(options.IdleTimeout, watchIdle), watchIdle)
	c.wantsPrimary, c.wantsAny, c.maxLag = false, false, noReaders

	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	for i, h := range c.hosts {
		h.watcher = r.members[i]
		h.server.pulse.unanswered.Store(0)
		go c.watchHost(ctx, i)
	}
	go c.keepTime()
}

func (c *cluster) stopWatchLocked() {
	c.stop()
	c.stop = nil
	c.table.Forget()
	for _, h := range c.hosts {
		h.watcher, h.spare, h.reader = nil, nil, nil
	}
	c.published = nil
	c.controls.SetHosts(c.name, nil)
}

func (c *cluster) keepTime() {
	ticker := time.NewTicker(watchTick)
	defer ticker.Stop()
	for watching := true; watching; {
		select {
		case <-ticker.C:
		case <-c.registry.Done():
		}
		watching = c.tick()
	}
}

func (c *cluster) shutDown() bool {
	select {
	case <-c.registry.Done():
		return true
	default:
		return false
	}
}

// tick reports whether the watch goes on.
func (c *cluster) tick() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shutDown() || len(c.calls) == 0 && now()-c.lastCall > c.idleAfter {
		c.stopWatchLocked()
		return false
	}
	c.updateLocked()
	for k := range c.calls {
		if k.host == roles.None || c.hosts[k.host].server.pulse.silence() > c.pingTimeout/2 {
			c.nudgeAll()
			break
		}
	}
	return true
}

func (c *cluster) nudgeAll() {
	for _, h := range c.hosts {
		select {
		case h.nudge <- struct{}{}:
		default:
		}
	}
}

// offerLocked makes r's account available to the watchers.
func (c *cluster) offerLocked(r *router) {
	for i, h := range c.hosts {
		m := r.members[i]
		if m == h.watcher || m.refused() {
			continue
		}
		h.spare = m
		if (r.want.Target == roles.Replica || r.want.Target == roles.PreferReplica) && !m.lagDenied {
			h.reader = m
		}
	}
}

// welcomeReaderLocked is for a watch's first caller who wants replicas. The writer who began
// the watch may not read the lag, and this caller must not meet a lagging replica for that.
func (c *cluster) welcomeReaderLocked(r *router) {
	for i, h := range c.hosts {
		known := &c.table.Hosts[i]
		if h.watcher == r.members[i] || known.State == roles.Up && !h.watcher.lagDenied {
			continue
		}
		h.watcher, h.spare = r.members[i], h.watcher
		if known.State == roles.Up && !known.Writable {
			known.State = roles.Unasked
		}
	}
}

// watcher reads one host.
type watcher struct {
	cluster   *cluster
	host      int
	suspected bool          // the latest account could not reach the host, on a route of its own
	lagTried  roles.Instant // when another account was last tried for the lag

	// At a full budget it holds on to its probe between readings. If the host then went
	// silent with every slot in a statement, nothing else could find out.
	held      pool.Lease[*probe]
	heldFor   *member
	heldSince roles.Instant
	latest    *probe // that of held, also after its release
}

// restsLocked keeps the watcher from logging in again as a tenant who has been off-boarded.
// With no other account at hand, it leaves the host unread until a caller brings one.
func (w *watcher) restsLocked() bool {
	c := w.cluster
	barred := w.heldFor == c.hosts[w.host].watcher && w.latest != nil && w.latest.barred.Load()
	if !barred || w.takeSpareLocked() || len(c.calls) > 0 {
		return false
	}
	c.table.Hosts[w.host].State = roles.Unasked
	return true
}

// read takes a reading with m's account.
func (w *watcher) read(ctx context.Context, m *member, pingTimeout time.Duration) (finding, error) {
	if !w.readHeld(ctx, m, pingTimeout) {
		lease, err := m.borrowProbe(ctx)
		if err != nil {
			return finding{}, err
		}
		w.held, w.heldFor, w.heldSince = lease, m, now()
		w.latest = lease.Conn()
	}
	p := w.held.Conn()
	if p == nil {
		return finding{}, errors.New("pconn: the watcher's lease was ended through the registry")
	}
	taken := p.finding
	if !p.session.slot.WorthHolding() {
		w.held.Release()
	}
	return taken, nil
}

// readHeld reports whether the probe in hand has taken a reading. If not, it is given up.
func (w *watcher) readHeld(ctx context.Context, m *member, pingTimeout time.Duration) bool {
	p := w.held.Conn()
	if p == nil || w.heldFor != m || now()-w.heldSince > longestHold {
		w.held.Release()
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout+2*p.reading.Took)
	defer cancel()
	if (prober{connector: m.connector}).Ping(ctx, p) != nil {
		w.held.Discard()
		return false
	}
	return true
}

func (c *cluster) watchHost(ctx context.Context, i int) {
	w, h := watcher{cluster: c, host: i}, c.hosts[i]
	defer func() { w.held.Release() }()
	for {
		c.mu.Lock()
		ended := ctx.Err() != nil
		rests := !ended && w.restsLocked()
		m, pingTimeout := h.watcher, c.pingTimeout
		c.mu.Unlock()
		if ended {
			return
		}
		if rests {
			pause(ctx, calmInterval, h.nudge)
			continue
		}
		tried := now()
		p, err := w.read(ctx, m, pingTimeout)
		again := w.report(ctx, m, tried, p, err)
		pause(ctx, minInterval, nil)
		if !again {
			pause(ctx, calmInterval-minInterval, h.nudge)
		}
	}
}

func pause(ctx context.Context, d time.Duration, cutShort <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-cutShort:
	case <-ctx.Done():
	}
}

// report puts the outcome of a reading in the table. It tells whether to read again at
// once, with another account.
func (w *watcher) report(ctx context.Context, m *member, tried roles.Instant, p finding, err error) (again bool) {
	c := w.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	if m != c.hosts[w.host].watcher {
		return true
	}
	defer c.updateLocked()
	suspected := w.suspected
	w.suspected = false
	switch {
	case err == nil && p.unready:
		c.table.Unreachable(w.host, tried, "wsrep_ready is OFF")
		return false
	case err == nil:
		return w.answeredLocked(m, p)
	case !outOfService(err):
		m.refusal, m.refusedAt = err, now()
		c.table.Refused(w.host, tried, trouble(err))
		return w.takeSpareLocked()
	case m.connector.ownRoute && !suspected && w.takeSpareLocked():
		w.suspected = true // One tenant's broken tunnel is no outage.
		return true
	}
	c.table.Unreachable(w.host, tried, trouble(err))
	return false
}

func (w *watcher) answeredLocked(m *member, p finding) (again bool) {
	c, h := w.cluster, w.cluster.hosts[w.host]
	if c.table.Hosts[w.host].State == roles.Down {
		c.retire(w.host) // This also ends the back-offs that the outage has left.
	}
	c.table.Answered(w.host, p.reading)
	m.refusal = nil
	m.lagDenied = p.lagDenied
	if !p.lagDenied || c.maxLag == noReaders {
		return false
	}
	if h.reader == nil || h.reader == m {
		m.connector.warnOnce("lag", "pconn: the account may not read this replica's lag, so it is used however far behind it is; grant REPLICATION CLIENT")
		return false
	}
	if now()-w.lagTried < lagRetry {
		return false
	}
	w.lagTried = now()
	h.watcher, h.reader = h.reader, nil
	return true
}

func (w *watcher) takeSpareLocked() bool {
	h := w.cluster.hosts[w.host]
	if h.spare == nil || h.spare == h.watcher {
		return false
	}
	h.watcher, h.spare = h.spare, nil
	return true
}

// outOfService reports whether a checkout's error is one that any account would get.
func outOfService(err error) bool {
	e, ok := errors.AsType[*dialError](err)
	return ok && (faultOf(e.error, false) == pool.FaultServer || errorNumber(e) == errOfflineMode)
}

// trouble describes an error for any tenant's eyes. A refusal's own text names an account.
func trouble(err error) string {
	e, _ := errors.AsType[*dialError](err)
	switch {
	case errorNumber(err) != 0:
		return "error " + text(errorNumber(err))
	case outOfService(err):
		return e.Error()
	case errors.Is(err, pool.ErrTimeout):
		return "no connection was to be had"
	}
	return "the login failed"
}
