package fleet_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestEightProcessesOnMySQLStayWithinBudget(t *testing.T) {
	t.Parallel()
	// The processes want 128 connections. The margin is for the server's lag in noticing a close.
	db := server.Start(t, server.MySQLConfig{Flags: []string{"--max-connections=55"}})
	must.OK(t, db.CreateAccount(t.Context(), "app", "hunter2", "shop"))
	etcd := server.Start(t, server.EtcdConfig{})
	s := newService(t, fmt.Sprint(etcd.Addr, " ", db.Addr, " ", db.DSN("app", "hunter2", "shop")))
	stopWatching := watchThreads(t, db.Admin)

	var children []*child
	allServe := func() {
		t.Helper()
		for _, c := range children {
			_, before := s.counts(c)
			server.Eventually(t, "a process is served", func() bool { _, now := s.counts(c); return now > before })
		}
	}
	settle := func(when string) {
		t.Helper()
		server.Eventually(t, "fair shares "+when, func() bool {
			total, fair := 0, processBudget/len(children)
			for _, c := range children {
				sockets, _ := s.counts(c)
				if total += sockets; sockets < fair || sockets > fair+1 {
					return false
				}
			}
			return total == processBudget
		})
		allServe()
	}

	for _, joiners := range []int{3, 1, 4} {
		for range joiners {
			children = append(children, s.start())
		}
		settle("after joins")
	}
	for i, old := range slices.Clone(children) {
		children[i] = s.start()
		s.stop(old)
		settle("in a rolling restart")
	}

	s.kill(children[0])
	s.kill(children[1])
	children = append(children[2:], s.start())
	allServe()
	settle("after kill -9")

	etcd.Kill()
	for range 15 {
		allServe()
	}
	must.OK(t, etcd.Start(t.Context()))
	children = append(children, s.start())
	settle("after etcd's restart")

	for _, c := range children {
		s.stop(c)
	}
	seen := stopWatching()
	refused, err := db.Status(t.Context(), "Connection_errors_max_connections")
	must.OK(t, err)
	most, err := db.Status(t.Context(), "Max_used_connections")
	must.OK(t, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.Logf("at most %d sockets; the server counted at most %d and refused %d", s.peak, most-1, refused) // One is Admin's.
	if s.peak != processBudget || seen < processBudget || refused != 0 {
		t.Errorf("want a peak of %d and nobody refused; the server's list reached %d", processBudget, seen)
	}
}

func TestEachHostOfAListCanBeInAFleet(t *testing.T) {
	t.Parallel()
	servers := server.Start(t, server.MySQLClusterConfig{})
	must.OK(t, servers.Members[0].CreateAccount(t.Context(), "app", "hunter2", "shop"))
	fleets := map[string]*cluster{}
	for i, addr := range servers.Addrs {
		must.OK(t, servers.Await(t.Context(), i, 0))
		fleets[addr] = newCluster(t, 6)
		fleets[addr].cfg.Server = addr
	}
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		return probe.Dialer(func() { fleets[addr].db.add(1) }, func() { fleets[addr].db.add(-1) })(ctx, network, addr)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	var servedBy [2][3]atomic.Int64 // by process and host
	for process := range servedBy {
		n := fleets[servers.Addrs[0]].node()
		for _, c := range fleets {
			n.cfg = c.cfg
			n.join()
		}
		src, err := mysql.New(mysql.Config{DSN: "app:hunter2@tcp(" + strings.Join(servers.Addrs, ",") + ")/shop", Dial: dial, Pool: pool.Options{Registry: n.reg}})
		must.OK(t, err)
		db := src.OpenDB()
		t.Cleanup(func() { db.Close() })
		for range 8 {
			wg.Go(func() {
				for ctx.Err() == nil {
					var host int
					if err := db.QueryRow("SELECT @@server_id - 1 + SLEEP(0.02)").Scan(&host); err != nil {
						t.Error(err)
						return
					}
					servedBy[process][host].Add(1)
				}
			})
		}
	}
	for _, primary := range []int{0, 2} {
		must.OK(t, servers.Promote(t.Context(), primary))
		server.Eventually(t, "both processes fill the primary's budget", func() bool {
			_, peak := fleets[servers.Addrs[primary]].db.counts() // The cluster checks that it is no higher.
			return peak == 6 && min(servedBy[0][primary].Load(), servedBy[1][primary].Load()) > 50 || t.Failed()
		})
	}
}

// watchThreads fails the test if the server lists more threads than the budget and
// they are all still there a moment later. stop returns the longest list.
func watchThreads(t *testing.T, admin *sql.DB) (stop func() int) {
	list := func() (ids []int) {
		rows, err := admin.Query("SELECT id FROM information_schema.processlist WHERE user = 'app'")
		if err != nil {
			t.Error(err)
			return nil
		}
		defer rows.Close()
		for id := 0; rows.Next() && rows.Scan(&id) == nil; {
			ids = append(ids, id)
		}
		if err := rows.Err(); err != nil {
			t.Error(err)
		}
		return ids
	}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	longest := 0
	wg.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			ids := list()
			if longest = max(longest, len(ids)); len(ids) > processBudget {
				time.Sleep(time.Second)
				if lasting := slices.DeleteFunc(list(), func(id int) bool { return !slices.Contains(ids, id) }); len(lasting) > processBudget {
					t.Errorf("the server had %d threads for a second", len(lasting))
				}
			}
		}
	})
	t.Cleanup(wg.Wait)
	return func() int { cancel(); wg.Wait(); return longest }
}
