package status

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestTenantsShowTheirLastMinuteAcrossServers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		NewHandler(s.Registry) // Nobody looks at the page until the end.
		s.idle(5, "app@db/acme")
		s.hold(1, "app@db/acme")
		time.Sleep(5 * time.Minute)
		s.hold(2, "app@db2/acme")
		s.hold(1, "unnamed@db")
		time.Sleep(21 * time.Second)

		// The last minute began at the sample of 61 s ago. One lease was out all that time, and two for 21 s.
		want := []tenantRow{{
			Tenant: "acme", Servers: []string{"db2:1", "db:1"}, InUse: 3, Sockets: 7,
			LastMinute: tenantUse{Seconds: 61, Checkouts: 2, Held: 61 + 2*21},
		}}
		if got := s.report().Tenants; fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
