package main

import (
	"context"
	"fmt"
	"go/build"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

// The service's tests are here, so that its folder can be copied whole.
func TestTheServiceImportsOnlyWhatAUserCan(t *testing.T) {
	service := must.Get(build.ImportDir("../service", 0))(t)
	for _, path := range slices.Concat(service.Imports, service.TestImports, service.XTestImports) {
		if strings.Contains(path, "/internal") || strings.Contains(path, "/examples") {
			t.Errorf("the service imports %s", path)
		}
	}
}

// expect wants the answer's status and body to begin with want.
func expect(t *testing.T, address, request, want string) {
	t.Helper()
	status, body, err := send(t.Context(), address, request)
	if got := fmt.Sprintf("%d %s", status, body); err != nil || !strings.HasPrefix(got, want) {
		t.Errorf("%s: got %s (%v), want %s", request, got, err, want)
	}
}

func expectCount(t *testing.T, mysql *server.MySQL, from string, want int) {
	t.Helper()
	var got int
	if err := mysql.Admin.QueryRowContext(t.Context(), "SELECT COUNT(*) FROM "+from).Scan(&got); err != nil || got != want {
		t.Errorf("%s has %d rows (%v), want %d", from, got, err, want)
	}
}

func testTenantsKeepTheirOwnData(t *testing.T, s *stack) {
	public, admin := s.shop.public, s.shop.admin
	expect(t, admin, "GET /ready", "200")
	expect(t, public, "GET /tenants/acme", "404 no such tenant")
	expect(t, admin, "POST /tenants/acme?shard=a", `200 {"acme":"a"}`)
	expect(t, admin, "POST /tenants/zenith?shard=b", `200 {"zenith":"b"}`)
	expect(t, public, "POST /tenants/acme/orders?cents=250", `200 {"order":1}`)
	expect(t, public, "POST /tenants/acme/orders?cents=100", `200 {"order":2}`)
	expect(t, public, "GET /tenants/acme", `200 {"orders":2,"visits":1}`)
	expect(t, public, "GET /tenants/zenith", `200 {"orders":0,"visits":1}`)
	expectCount(t, s.mysqlA, "shop_a_acme.orders", 2)
	expectCount(t, s.mysqlB, "shop_b_zenith.orders", 0)

	expect(t, admin, "POST /tenants/acme/move?shard=b", `200 {"acme":"b"}`)
	expect(t, public, "POST /tenants/acme/orders?cents=50", `200 {"order":3}`)
	expectCount(t, s.mysqlA, "shop_a_acme.orders", 2)
	expectCount(t, s.mysqlB, "shop_b_acme.orders", 3)
	expect(t, admin, "POST /tenants/acme/move?shard=a", `200 {"acme":"a"}`)
	expectCount(t, s.mysqlA, "shop_a_acme.orders", 3)
	if log := s.service.Log(); strings.Contains(log, "reuse is set") {
		t.Errorf("pconn warns of the service's settings:\n%s", log)
	}
}

func testBadRequestsAreRefused(t *testing.T, s *stack) {
	public, admin := s.shop.public, s.shop.admin
	expect(t, admin, "POST /tenants/picky?shard=a", "200")
	expect(t, public, "POST /tenants/picky/orders?cents=lots", "400 cents must be")
	expect(t, public, "GET /tenants/PICKY", "404 no such tenant")
	expect(t, public, "GET /tenants/%20picky", "404 no such tenant")
	expect(t, public, "GET /status", "404")
	expect(t, admin, "POST /tenants/picky?shard=b", "409 that tenant exists")
	expect(t, admin, "POST /tenants/a%60b?shard=a", "400 a name is")
	expect(t, admin, "POST /tenants/other?shard=c", "400 no such shard")
	expect(t, admin, "POST /tenants/picky/move?shard=a", "409 the tenant is on that shard")
	expect(t, admin, "POST /tenants/picky/move?shard=c", "400 no such shard")
	expect(t, admin, "POST /tenants/nobody/move?shard=a", "404 no such tenant")

	for name, disguise := range map[string]func(*http.Request){
		"under another host's name": func(r *http.Request) { r.Host = "shop.example:8081" },
		"from another site's page":  func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") },
	} {
		req := must.Get(http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+admin+"/tenants/picky/move?shard=b", nil))(t)
		disguise(req)
		resp := must.Get(client.Do(req))(t)
		_ = resp.Body.Close()
		if resp.StatusCode != http.StatusForbidden {
			t.Errorf("a move %s got %s", name, resp.Status)
		}
	}
}

func testOperatorsCanActOnTheStatusPage(t *testing.T, s *stack) {
	expect(t, s.shop.admin, "POST /tenants/rogue?shard=a", "200")
	block := strings.NewReader(`{"tenant": "rogue"}`)
	resp := must.Get(client.Post("http://"+s.shop.admin+"/status?action=block", "application/json", block))(t)
	_ = resp.Body.Close()
	expect(t, s.shop.public, "GET /tenants/rogue", "403 this tenant or a server that it needs is blocked")
}

func testARestartFinishesRequestsAndMigrates(t *testing.T, s *stack) {
	expect(t, s.shop.admin, "POST /tenants/late?shard=b", "200")
	expect(t, s.shop.public, "POST /tenants/late/orders?cents=350", "200")
	// The tenant is one migration behind, as it is when a new version of the service starts.
	must.Get(s.mysqlB.Admin.ExecContext(t.Context(), "DROP VIEW shop_b_late.large_orders"))(t)
	must.Get(s.mysqlB.Admin.ExecContext(t.Context(), "DELETE FROM shop_b_late.migrations WHERE version = 2"))(t)
	// Another's migration ran but was never recorded, and a third cannot be migrated at all.
	expect(t, s.shop.admin, "POST /tenants/halfway?shard=b", "200")
	must.Get(s.mysqlB.Admin.ExecContext(t.Context(), "DELETE FROM shop_b_halfway.migrations"))(t)
	expect(t, s.shop.admin, "POST /tenants/broken?shard=b", "200")
	must.Get(s.mysqlB.Admin.ExecContext(t.Context(), "DROP DATABASE shop_b_broken"))(t)

	// A lock keeps one request under way until the service has begun to stop.
	locker := must.Get(s.mysqlB.Admin.Conn(t.Context()))(t)
	defer locker.Close()
	must.Get(locker.ExecContext(t.Context(), "LOCK TABLES shop_b_late.orders WRITE"))(t)
	var underWay sync.WaitGroup
	underWay.Go(func() { expect(t, s.shop.public, "GET /tenants/late", `200 {"orders":1,"visits":1}`) })
	server.Eventually(t, "the request to wait for the lock", func() bool {
		var waiting int
		err := locker.QueryRowContext(t.Context(), "SELECT COUNT(*) FROM information_schema.processlist WHERE state LIKE 'Waiting for table%'").Scan(&waiting)
		return err == nil && waiting > 0
	})
	underWay.Go(func() {
		if err := s.service.StopCleanly(); err != nil {
			t.Error(err)
		}
	})
	server.Eventually(t, "new requests to be refused", func() bool {
		_, _, err := send(context.Background(), s.shop.public, "GET /")
		return err != nil
	})
	must.Get(locker.ExecContext(t.Context(), "UNLOCK TABLES"))(t)
	must.OK(t, locker.Close())
	underWay.Wait()

	must.OK(t, s.service.Start(t.Context()))
	s.findShop()
	expectCount(t, s.mysqlB, "shop_b_late.large_orders", 0)
	expectCount(t, s.mysqlB, "shop_b_halfway.migrations", 2)
	if log := s.service.Log(); !strings.Contains(log, "broken is not migrated") {
		t.Errorf("the log does not name the tenant that failed:\n%s", log)
	}
	expect(t, s.shop.public, "GET /tenants/late", `200 {"orders":1,"visits":2}`)
}

func testTheServiceIsNotReadyWithoutItsCatalog(t *testing.T, s *stack) {
	expect(t, s.shop.admin, "GET /ready", "200")
	s.mysqlA.Kill()
	expect(t, s.shop.admin, "GET /ready", "503")
}
