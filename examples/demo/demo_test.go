package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
)

func needServers(t *testing.T) {
	for _, name := range []string{"mysqld", "mongod", "prometheus"} {
		server.Program(t, name)
	}
}

func stopLoad(t *testing.T, l *load) {
	if requests, failures, err := l.stop(); err != nil {
		t.Errorf("%d of %d requests failed: %v", failures, requests, err)
	}
}

func TestExampleAsPrometheusSeesIt(t *testing.T) {
	needServers(t)
	var s stack
	t.Cleanup(func() {
		if err := s.close(); err != nil {
			t.Error(err)
		}
	})
	must.OK(t, s.start(t.Context(), log.New(t.Output(), "", 0)))
	t.Run("the demo on a running service", func(t *testing.T) {
		var out probe.Log
		must.OK(t, (demo{out: log.New(&out, "", 0), length: time.Second, service: s.service, prometheus: s.prometheus.Addr}).run(t.Context()))
		for _, line := range []string{
			"Status page +http://" + s.service + "/status", `[1-9]\d* requests, 0 failed.*`, " +mongodb +mysql",
			`pconn_connections_in_use +\d+ +\d+`, `pconn_connections_in_pool +\d+ +\d+`, `pconn_moves_total +\d+ +\d+`, `dials saved( +-?\d+ \(.*?%\)){2}`,
		} {
			if !regexp.MustCompile("(?m)^" + line + "$").MatchString(out.String()) {
				t.Errorf("no line matches %q:\n%s", line, &out)
			}
		}
	})
	t.Run("connections move on both servers", func(t *testing.T) {
		defer stopLoad(t, startLoad(t.Context(), s.service, fewReports))
		server.Eventually(t, "moves", func() bool {
			stats := s.shop.Registry.Info().Stats
			return stats[s.mongo.Addr].Moves > 0 && (stats[s.mysql.Addr].Moves > 0 || s.mysql.MariaDB)
		})
	})
	t.Run("every panel has data", func(t *testing.T) { testDashboard(t, &s) })
	t.Run("the gauges match the connection lists", func(t *testing.T) { testGaugesMatchConnectionLists(t, &s) })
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
		ended <- demo{out: log.New(&out, "", 0), stay: true}.run(ctx)
		interrupt()
	}()
	err := server.Poll(ctx, func(context.Context) error {
		address := regexp.MustCompile(`http://\S+/status`).FindString(out.String())
		resp, err := http.Get(address + "?format=json")
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		var status struct {
			Problems []struct {
				Kind  string
				Pools []struct {
					PersistID string `json:"persist_id"`
				}
			}
		}
		if err := json.NewDecoder(resp.Body).Decode(&status); err != nil {
			return err
		}
		for _, p := range status.Problems {
			if p.Kind == "server_budget_full" && p.Pools[0].PersistID == "reports" && strings.Contains(out.String(), "Ctrl-C") {
				return nil
			}
		}
		return fmt.Errorf("the reports fill no budget: %v", status)
	})
	before := running()
	interrupt()
	if runErr := <-ended; err != nil || runErr != nil || before != 3 || running() != 0 {
		t.Errorf("%v; %v; %d servers ran, and %d still do:\n%s", err, runErr, before, running(), &out)
	}
}

func TestAFailedStartStopsTheOtherServers(t *testing.T) {
	dir, running := watchServers(t)
	script := "#!/bin/sh\nuntil [ -S \"$TMPDIR\"/pconn-mysql-*/mysql.sock ]; do sleep 0.1; done; sleep 1; echo out of order; exit 1\n"
	must.OK(t, os.WriteFile(filepath.Join(dir, "prometheus"), []byte(script), 0o700))
	t.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	err := demo{out: log.New(t.Output(), "", 0)}.run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "out of order") || running() != 0 {
		t.Errorf("got %v, and %d servers still run", err, running())
	}
}
