package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/metrics"
	"github.com/pconn/pconn/pool"
)

func needServers(t *testing.T) {
	for _, name := range []string{"mysqld", "mongod", "prometheus"} {
		server.Program(t, name)
	}
}

// One stack serves all of these, since it takes long to start.
func TestTheExample(t *testing.T) {
	needServers(t)
	// The service has no fleet or list of hosts, so some tests need a registry of their own.
	reg := testreg.New(t, pool.Config{})
	collectors := prometheus.NewRegistry()
	collectors.MustRegister(metrics.NewCollector(reg, metrics.Options{}))
	exporter := httptest.NewServer(promhttp.HandlerFor(collectors, promhttp.HandlerOpts{}))
	defer exporter.Close()
	instance := exporter.Listener.Addr().String()

	s := &stack{alsoScrape: []string{instance}}
	defer func() {
		if err := s.close(); err != nil {
			t.Error(err)
		}
	}()
	must.OK(t, s.start(t.Context()))
	t.Run("tenants keep their own data, also through moves", func(t *testing.T) { testTenantsKeepTheirOwnData(t, s) })
	t.Run("bad requests are refused", func(t *testing.T) { testBadRequestsAreRefused(t, s) })
	t.Run("operators can act on the status page", func(t *testing.T) { testOperatorsCanActOnTheStatusPage(t, s) })
	t.Run("a restart finishes requests and migrates", func(t *testing.T) { testARestartFinishesRequestsAndMigrates(t, s) })
	t.Run("the demo on a running service", func(t *testing.T) { testDemoOnARunningService(t, s) })
	t.Run("the gauges match the connection lists", func(t *testing.T) { testGaugesMatchConnectionLists(t, s, reg) })
	t.Run("every panel has data", func(t *testing.T) { testDashboard(t, s, reg, instance) })
	t.Run("the service is not ready without its catalog", func(t *testing.T) { testTheServiceIsNotReadyWithoutItsCatalog(t, s) })
}

func testDemoOnARunningService(t *testing.T, s *stack) {
	var out probe.Log
	d := demo{out: log.New(&out, "", 0), length: 2 * time.Second, shop: s.shop, prometheus: s.prometheus.Addr}
	if err := d.run(t.Context()); err != nil {
		t.Fatalf("%v:\n%s", err, &out)
	}
	for _, line := range []string{
		"Status page +http://" + s.shop.admin + "/status",
		`shop01 +\d+ requests, +\d+ failed.*`,
		`the other 59 +[1-9]\d* requests, +0 failed.*`,
		"mongodb +mysql +mysql",
		`pconn_connections_in_use( +\d+){3}`,
		`pconn_connections_in_pool( +\d+){3}`,
		`shop02 +[1-9]\d* requests, +0 failed.*`,
		`It had \d+ orders on b, placed [1-9]\d*, and has [1-9]\d* on a.`,
	} {
		if !regexp.MustCompile("(?m)^ *" + line + "$").MatchString(out.String()) {
			t.Errorf("no line matches %q:\n%s", line, &out)
		}
	}
}

// watchServers gives the test a temporary folder of its own, and returns a count of
// the servers that have a log there. A server's folder goes only once it has exited.
func watchServers(t *testing.T) (dir string, running func() int) {
	needServers(t)
	dir, err := os.MkdirTemp("", "") // t.TempDir is too long for a unix socket.
	must.OK(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	t.Setenv("TMPDIR", dir)
	return dir, func() int {
		logs, _ := filepath.Glob(filepath.Join(dir, "pconn-*", "log"))
		return len(logs)
	}
}

func TestStayingSaturatesTheBudgetUntilInterrupted(t *testing.T) {
	_, running := watchServers(t)
	var out probe.Log
	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- demo{out: log.New(&out, "", 0), stay: true, length: time.Second}.run(ctx)
		interrupt()
	}()
	err := server.Poll(ctx, func(context.Context) error {
		address := regexp.MustCompile(`on http://(\S+)/status. Ctrl-C`).FindStringSubmatch(out.String())
		if address == nil {
			return errors.New("the demo has not reached its last part")
		}
		type problem struct{ Kind string }
		status, err := call[struct{ Problems []problem }](ctx, address[1], "GET /status?format=json")
		if err != nil || !slices.Contains(status.Problems, problem{"headroom"}) {
			return fmt.Errorf("no slow tenant waits at the headroom: %v (%v)", status, err)
		}
		return nil
	})
	before := running()
	interrupt()
	if runErr := <-ended; err != nil || runErr != nil || before != 5 || running() != 0 {
		t.Errorf("%v; %v; %d servers ran, and %d still do:\n%s", err, runErr, before, running(), &out)
	}
}

func TestAFailedStartStopsTheOtherServers(t *testing.T) {
	dir, running := watchServers(t)
	script := "#!/bin/sh\nuntil ls \"$TMPDIR\"/pconn-mysql-*/mysql.sock; do sleep 0.1; done; sleep 1; echo out of order; exit 1\n"
	must.OK(t, os.WriteFile(filepath.Join(dir, "mongod"), []byte(script), 0o700))
	t.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	err := demo{out: log.New(t.Output(), "", 0)}.run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "out of order") || running() != 0 {
		t.Errorf("got %v, and %d servers still run", err, running())
	}
}
