package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

type exchange struct{ request, want string }

func TestTenantsKeepTheirOwnDataAcrossARestart(t *testing.T) {
	mysql, mongo := server.Start(t, server.MySQLConfig{}), server.Start(t, server.MongoConfig{})
	must.OK(t, mongo.CreateUser(t.Context(), "setup", "secret", "admin", "root"))
	for _, statement := range []string{"CREATE USER setup IDENTIFIED BY 'secret'", "GRANT ALL ON *.* TO setup WITH GRANT OPTION"} {
		if _, err := mysql.Admin.ExecContext(t.Context(), statement); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("MYSQL_DSN", mysql.DSN("setup", "secret", ""))
	t.Setenv("MONGO_URI", mongo.URI("setup", "secret", "admin"))
	t.Setenv("TENANT_PASSWORD", `it's a \ p@ss?`)

	serve(t, []exchange{
		{"POST /tenants/shop01/orders?cents=250", `200 {"order":1}`},
		{"POST /tenants/shop01/orders?cents=100", `200 {"order":2}`},
		{"POST /tenants/shop01/orders?cents=lots", "400 cents must be"},
		{"GET /tenants/shop01", `200 {"orders":2,"visits":1}`},
		{"GET /tenants/shop02", `200 {"orders":0,"visits":1}`},
		{"GET /tenants/nobody", "404 no such tenant"},
		{"GET /", "Whole process"},
	})
	serve(t, []exchange{
		{"GET /tenants/shop01", `200 {"orders":2,"visits":2}`},
		{"GET /tenants/shop01/report", `200 {"cents":350}`},
		// The handler never closes its connection.
		{"GET /metrics", fmt.Sprintf(`pconn_connections_in_pool{database="shop01",driver="mysql",persist_id="reports",server=%q,user="shop01"} 1`, mysql.Addr)},
	})
}

func serve(t *testing.T, exchanges []exchange) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must.OK(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, l)
		stop()
	}()
	defer func() {
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}()
	for _, e := range exchanges {
		method, path, _ := strings.Cut(e.request, " ")
		req, err := http.NewRequestWithContext(ctx, method, "http://"+l.Addr().String()+path, nil)
		must.OK(t, err)
		resp, err := http.DefaultClient.Do(req)
		must.OK(t, err)
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if got := fmt.Sprintf("%d %s", resp.StatusCode, body); err != nil || !strings.Contains(got, e.want) {
			t.Errorf("%s: got %s (%v), want %s", e.request, got, err, e.want)
		}
	}
}
