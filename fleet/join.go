package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"

	"github.com/pconn/pconn/fleet/internal/protocol"
	"github.com/pconn/pconn/pool"
)

var errClientClosed = errors.New("the etcd client is closed; close it last")

type unreadableError struct{ error }

func (e unreadableError) Error() string {
	return e.error.Error() + "; upgrade pconn, or delete the key if no process owns it"
}

// Join puts the sockets that reg opens to cfg.Server under the fleet's budget. A nil
// reg is [pool.Default]. The client must stay open until the member has left.
//
// Connections that are open already stay as far as the member's share has room.
// The rest are closed, idle ones at once and the others when they are returned, and
// Join waits for that. If Join fails, the registry's limits are as they were.
//
// The context bounds only the joining; if it has no deadline, 30 s does.
func Join(ctx context.Context, client *clientv3.Client, reg *pool.Registry, cfg Config) (*Member, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	if client == nil || client.ActiveConnection() == nil {
		return nil, errors.New("pconn: fleet.Join needs an etcd client from clientv3.New")
	}
	if reg == nil {
		reg = pool.Default()
	}
	share, err := reg.NewShare(cfg.Server)
	if err != nil {
		return nil, err
	}
	m := newMember(client, reg, share, cfg)
	if err := m.enter(ctx); err != nil {
		m.store.closeStreams()
		share.Remove()
		m.gate.close()
		// The caller's time may be up. Should this fail, the lease expires.
		go m.store.revoke(client.Ctx()) //nolint:errcheck // See above.
		return nil, fmt.Errorf("pconn: cannot join the fleet of %s: %w", share.Server(), err)
	}
	m.joined, m.healthy = true, true
	m.historyLimit.Store(historyLimit)
	share.SetHealthy(true)
	go m.run()
	return m, nil
}

func newMember(client *clientv3.Client, reg *pool.Registry, share *pool.Share, cfg Config) *Member {
	server, gate := share.Server(), newGate(share)
	folder := cfg.Prefix + url.PathEscape(protocol.Hosts(server)) + "/"
	return &Member{
		cfg: cfg, reg: reg, share: share, gate: gate,
		log:     reg.Logger().With("server", server),
		store:   store{link: newLink(client, folder, cfg.TTL)},
		state:   protocol.NewMember(cfg.MaxConns, processName(), gate.sockets),
		stopped: make(chan struct{}),
		left:    make(chan struct{}),
	}
}

// enter returns once the fleet counts all of the member's sockets.
func (m *Member) enter(ctx context.Context) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	var failure error // of the last sync that ctx did not cut short
	for m.store.client.Ctx().Err() == nil {
		err := m.sync(ctx)
		usage := m.observeUsage()
		switch {
		case err == nil && m.state.Counted(usage):
			return nil
		case refused(err):
			return err
		case ctx.Err() == nil:
			failure = err
		case failure == nil && m.store.stored && usage.Sockets > m.state.Share():
			return fmt.Errorf("%d sockets are still in use, and the fleet has room for %d; join before taking connections: %w",
				usage.Sockets, m.state.Share(), ctx.Err())
		default:
			return noAnswer(failure, err, ctx.Err())
		}
		m.pause(ctx, err)
	}
	return errClientClosed
}

// noAnswer prefers an earlier request's failure, since the context has cut the last one short.
func noAnswer(earlier, last, ctxErr error) error {
	return fmt.Errorf("etcd did not answer (%v); check the client's endpoints and TLS settings: %w", cmp.Or(earlier, last, ctxErr), ctxErr)
}

// refused tells whether trying again is pointless.
func refused(err error) bool {
	if answer, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		return answer.Code() != codes.Unavailable && !errors.Is(err, rpctypes.ErrLeaseNotFound)
	}
	_, unreadable := errors.AsType[unreadableError](err)
	return unreadable
}

// Leave stops the registry from dialing the server, closes its idle connections,
// and hands the share back as the others are returned. Callers then wait, and time
// out, until the registry joins again.
//
// Leave returns once the last socket is closed. If ctx ends first, it returns an
// error and the leaving goes on. It is safe to repeat, from any goroutine.
//
// A member whose registry is shut down leaves by itself, and Leave waits for that.
func (m *Member) Leave(ctx context.Context) error {
	m.beginLeaving()
	select {
	case <-m.left:
	case <-ctx.Done():
	}
	select {
	case <-m.left:
	default:
		return fmt.Errorf("pconn: still leaving the fleet of %s, with %d sockets open: %w", m.share.Server(), m.share.Usage().Sockets, ctx.Err())
	}
	if m.leaveErr != nil {
		return fmt.Errorf("pconn: left the fleet of %s without telling etcd, so the share returns within %v: %w", m.share.Server(), m.cfg.TTL, m.leaveErr)
	}
	return nil
}

func (m *Member) beginLeaving() {
	m.leaving.Do(func() {
		m.gate.close()
		go func() {
			<-m.stopped
			m.share.Vacate()
			close(m.left)
		}()
	})
}
