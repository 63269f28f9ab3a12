package mongo_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	official "go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestOperatorsKillEndsABlockedWriteAndATransaction(t *testing.T) {
	for name, borrow := range borrowers {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, setOfOne.Get(t).Members[0])
			rows, src := tn.fill(t), tn.source(t)
			h, err := borrow(t.Context(), src)
			must.OK(t, err)
			defer func() { _ = h.Close() }()
			own := h.Database().Collection("other")
			_, err = own.InsertOne(t.Context(), row)
			must.OK(t, err)
			lockRow(t, own)
			lock, failure := lockRow(t, rows), make(chan error)
			go func() { failure <- blockedUpdate(t.Context(), h.Database().Collection("c")) }()
			blocked := func() int { return currentOps(t, tn.srv, bson.M{"appName": tn.name, "command.comment": "blocked"}) }
			server.Eventually(t, "the write waits for the lock", func() bool { return blocked() > 0 })

			leases, err := tn.reg.Kill(pool.Match{User: tn.name})
			must.OK(t, err)
			equal(t, "leases", leases, 1)
			for _, err := range []error{<-failure, write(t.Context(), own.Database())} {
				if err == nil || official.IsTimeout(err) {
					t.Errorf("the borrower got %v, want an error at once", err)
				}
			}
			server.Eventually(t, "the slot is free", func() bool { return tn.reg.Info().Sockets == 0 })
			server.Eventually(t, "the write has ended", func() bool { return blocked() == 0 })
			commit(t, lock)
			equal(t, "the row, which only the lock's holder incremented", valueOf(t, rows), 1)
			equal(t, "transactions", tn.leftovers(t), 0)
			equal(t, "the kill shows in the counters", stats(tn.reg).ExtraDials > 0, true)
			must.OK(t, request(t.Context(), borrow, src))
		})
	}
}

func TestActionOnOneDatabaseSparesOtherHoldersOfItsClient(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	own := tn.source(t)
	culprit, match := derive(t, own, mongo.Tenant{Database: "culprit"}), pool.Match{Database: "culprit"}
	share(t, culprit)
	bystander := share(t, own)
	must.OK(t, tn.reg.Block(match))
	_, err := tn.reg.Kill(match)
	must.OK(t, err)
	must.OK(t, write(t.Context(), bystander.Database()))
	share(t, own)
	for name, borrow := range borrowers {
		if err := request(t.Context(), borrow, culprit); !errors.Is(err, pool.ErrBlocked) {
			t.Errorf("%s: got %v, want ErrBlocked", name, err)
		}
	}
}

// Holders who overlap never return their client, unless newcomers are kept from it.
func TestPauseDrainsABusySharedClientAndFailsNoRequest(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	src := tn.source(t)
	first := share(t, src)
	stop := repeat(t, 8, func() error { return request(t.Context(), shared, src) })
	server.Eventually(t, "the client has spares", func() bool { return tn.reg.Info().Sockets > 3 })
	must.OK(t, first.Close())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must.OK(t, tn.reg.Pause(ctx, tn.srv.Addr))
	tn.waitForSockets(t, 0)
	must.OK(t, tn.reg.Resume(tn.srv.Addr))
	stop()
}
