package pool_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// instantConnector takes no time for anything.
type instantConnector struct{}

func (instantConnector) Dial(context.Context) (int, error) { return 0, nil }
func (instantConnector) Ping(context.Context, int) error   { return nil }
func (instantConnector) Close(int) error                   { return nil }

func countedPool(t *testing.T, reg *pool.Registry, tenant string) *pool.Pool[int] {
	key := keyhash.Key{Driver: "fake", Hosts: []string{"db:1"}, Tenant: tenant}
	return must.Get(pool.For[int](key, instantConnector{}, pool.Options{Registry: reg, MaxOpen: 1}))(t)
}

func TestATenantsCountersOutlastItsPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := testreg.New(t, pool.Config{})
		must.Get(countedPool(t, reg, "").Acquire(t.Context()))(t).Release()
		p, since := countedPool(t, reg, "acme"), time.Now()
		time.AfterFunc(5*time.Second, must.Get(p.Acquire(t.Context()))(t).Release)
		impatient, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		if _, err := p.Acquire(impatient); err == nil {
			t.Fatal("got a second connection")
		}
		must.Get(p.Acquire(t.Context()))(t).Release()
		must.OK(t, reg.Offboard(t.Context(), pool.Match{Tenant: "acme"}))

		want := pool.TenantStats{Server: "db:1", Tenant: "acme", Since: since, Checkouts: 2, Failures: 1, HeldSeconds: 5, WaitedSeconds: 2 + 3}
		if got := reg.Info().Tenants; len(got) != 1 || got[0] != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestTenantsCountersAreBoundedWithExactTotals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tenants, most = 6000, 5000
		reg := testreg.New(t, pool.Config{})
		regular := countedPool(t, reg, "regular")
		for i := range tenants {
			must.Get(countedPool(t, reg, fmt.Sprint(i)).Acquire(t.Context()))(t).Release()
			if i%1000 == 999 {
				must.Get(regular.Acquire(t.Context()))(t).Release()
				time.Sleep(time.Hour) // All pools are forgotten.
			}
		}
		stats, checkouts := reg.Info().Tenants, map[bool]uint64{}
		for _, s := range stats {
			checkouts[s.Tenant == "regular"] += s.Checkouts
		}
		if len(stats) > most || checkouts[false] != tenants || checkouts[true] != tenants/1000 {
			t.Errorf("%d entries, with %d checkouts of the regular tenant and %d of the others", len(stats), checkouts[true], checkouts[false])
		}
	})
}
