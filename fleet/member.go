package fleet

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet/internal/protocol"
	"github.com/pconn/pconn/pool"
)

const (
	// A member acts once per tick on all that has changed, so a burst of changes
	// costs it one write and not one each.
	tick = 50 * time.Millisecond
	// writesPerTick lets a new want, the claim that follows and its proof share a tick.
	writesPerTick = 3
	retryDelay    = 250 * time.Millisecond
)

// Member is a registry's place in the fleet of one server. Get one from [Join].
type Member struct {
	cfg   Config
	reg   *pool.Registry
	share *pool.Share
	log   *slog.Logger
	gate  *gate

	historyLimit atomic.Int64 // tests lower it

	// These belong to Join, and then to run.
	store    store
	state    *protocol.Member
	joined   bool
	unsaved  bool // the last write failed
	healthy  bool
	tooHeavy bool

	nextHistoryCheck int64 // a revision

	stopped  chan struct{} // closed when run has returned
	leaveErr error         // set before that
	leaving  sync.Once
	left     chan struct{} // closed when the registry can join again
}

// run keeps the member in the fleet, until it has left or etcd's client is closed.
func (m *Member) run() {
	defer close(m.stopped)
	ctx := m.store.client.Ctx()
	for ctx.Err() == nil && !m.drained() {
		err := m.sync(ctx)
		m.report(err)
		m.checkCompaction(ctx)
		m.pause(ctx, err)
	}
	m.store.closeStreams()
	m.share.SetHealthy(false)
	if ctx.Err() != nil {
		m.leaveErr = errClientClosed
		m.log.Warn("pconn: this process has dropped out of its fleet", "error", errClientClosed)
		return
	}
	m.leaveErr = m.store.revoke(ctx)
}

// drained tells whether the member is leaving and has closed its last socket.
func (m *Member) drained() bool {
	select {
	case <-m.reg.Done():
		m.beginLeaving()
	default:
	}
	if !m.gate.isClosed() {
		return false
	}
	m.state.Leave()
	return m.share.Usage().Sockets == 0
}

func (m *Member) pause(ctx context.Context, after error) {
	if after != nil {
		m.store.follow(ctx, retryDelay)
	} else {
		m.store.follow(ctx, tick)
	}
}

// sync brings the share and the record up to date.
func (m *Member) sync(ctx context.Context) error {
	for range writesPerTick {
		if err := m.connect(ctx); err != nil {
			m.observeUsage() // Demand is followed also while etcd is away.
			m.store.reset()
			return err
		}
		view := m.store.view
		if !m.joined && view.Err() != nil {
			break
		}
		usage := m.observeUsage()
		record, changed := m.state.Step(time.Now(), usage, view)
		m.gate.set(m.state.Share())
		m.checkWeight(usage.Weight, record)
		if !changed && !m.unsaved {
			break
		}
		err := m.store.save(ctx, record)
		if m.unsaved = err != nil; m.unsaved {
			m.store.reset()
			return err
		}
	}
	if err := m.store.view.Err(); err != nil {
		return unreadableError{err}
	}
	return nil
}

// connect makes sure of a live lease and a current view.
func (m *Member) connect(ctx context.Context) error {
	s := &m.store
	if s.renewalIsDue() {
		lastRenewed := s.renewed
		if err := s.renew(ctx); err != nil {
			return err
		}
		// An outage that this lease has only just survived may have ended the others'.
		if time.Since(lastRenewed) > s.ttl/2 {
			m.state.Recover(time.Now().Add(s.ttl))
		}
	}
	if server := protocol.Text(m.share.Server()); s.view == nil || s.view.Server != server {
		if err := s.load(ctx, server); err != nil {
			return err
		}
	}
	if s.lost() {
		m.log.Warn("pconn: this process's record in etcd expired or was deleted; it is joining its fleet again")
		s.lease = clientv3.NoLease
		m.state.Recover(time.Now().Add(s.ttl))
		if m.cfg.Strict {
			m.state.Surrender()
			m.gate.set(0)
		}
	}
	if s.lease == clientv3.NoLease {
		if err := s.grant(ctx); err != nil {
			return err
		}
		m.state.Register(s.key)
	}
	if m.cfg.Strict {
		// The last third is for callers to return their connections.
		m.gate.openUntil(s.renewed.Add(s.ttl * 2 / 3))
	}
	return nil
}

// observeUsage takes a reading. Each starts a new period of demand, so none is dropped.
func (m *Member) observeUsage() protocol.Usage {
	u := m.share.Usage()
	usage := protocol.Usage{Sockets: u.Sockets, Demand: u.Demand, Weight: u.Weight, Limit: max(u.Limit, 0)}
	m.state.Observe(time.Now(), usage)
	return usage
}

// report shows the outcome of a sync in the registry, and logs when it changes.
func (m *Member) report(err error) {
	if healthy := err == nil; healthy != m.healthy {
		m.healthy = healthy
		m.share.SetHealthy(healthy)
		if healthy {
			m.log.Info("pconn: this process is in touch with its fleet")
		} else {
			m.log.Warn("pconn: this process is out of touch with its fleet, and its share cannot follow demand",
				"error", err, "strict", m.cfg.Strict)
		}
	}
}

func (m *Member) checkWeight(weight int, record protocol.Record) {
	if m.tooHeavy || weight <= record.Weight || m.store.view.Err() != nil {
		return
	}
	if budget := m.store.view.Budget(); weight > budget {
		m.tooHeavy = true
		m.log.Warn("pconn: a connection needs more sockets than the whole fleet may have, so its callers will time out; raise the fleet's MaxConns",
			"sockets", weight, "budget", budget)
	}
}
