package mongo

import (
	"context"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/driverapi"
)

// Shared is a hold on the one client that a key's callers use together.
type Shared struct {
	loan     *loan
	seat     driverapi.Seat
	holder   holder
	database *mongo.Database
	entry    *borrow.Entry
	closing  sync.Once
	closed   atomic.Bool
}

// Share returns the key's shared client, which is safe for concurrent use and may be
// held for the life of the process. Sources that differ only in their database get the
// same one. When nobody holds it, it is idle like any other connection.
//
// For each server it keeps one socket for operations and two for monitors. While the
// budgets have room it opens more, up to MaxOpen, or 100 if that is unset or Unlimited. It
// gives those up between operations when others wait.
//
// Each call pings, unless [pool.Options.PingAfter] says otherwise. The context bounds
// only the wait. If it belongs to a scope's task, the hold ends with that task.
func (s *Source) Share(ctx context.Context) (*Shared, error) {
	lender, err := s.lender()
	if err != nil {
		return nil, err
	}
	return lender.share(ctx, driverapi.Call{}, holder{database: s.database})
}

func (s *lender) share(ctx context.Context, call driverapi.Call, who holder) (*Shared, error) {
	loan, seat, err := s.hold(borrow.Without(ctx), call)
	if err != nil {
		return nil, err
	}
	h := &Shared{loan: loan, seat: seat, holder: who, database: loan.client.database(who.database)}
	loan.client.usage.arrive(who)
	if ledger := borrow.From(ctx); ledger != nil {
		h.entry = ledger.Add(h.leave)
	}
	return h, nil
}

// Client returns the official driver's client. Its Disconnect would end it for every
// holder. After Close, Client returns one whose operations fail with
// [mongo.ErrClientDisconnected].
func (h *Shared) Client() *mongo.Client { return h.Database().Client() }

// Database is like [Conn.Database].
func (h *Shared) Database() *mongo.Database {
	if h.closed.Load() {
		return disconnected()
	}
	return h.database
}

// Close ends the hold. The last holder's Close is like [Conn.Close]. It is safe to
// repeat, and always returns nil.
func (h *Shared) Close() error {
	h.close()
	return nil
}

func (h *Shared) close() {
	h.leave()
	h.entry.Done()
}

func (h *Shared) leave() {
	h.closing.Do(func() {
		h.closed.Store(true)
		c := h.loan.client
		if departure := c.usage.depart(h.holder); h.holder.tenant != "" {
			c.sessions.killLeftBehind(departure)
		}
		c.sessions.lingerForKills(h.seat)
		defer h.seat.Leave()
		h.loan.leave()
	})
}
