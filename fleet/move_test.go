package fleet_test

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// writerEnv makes the test binary a service that writes for acme: "etcd's address, the fleet's prefix, the catalog's path".
const writerEnv = "PCONN_FLEET_TEST_WRITER"

func runWriter(settings string) int {
	fields := strings.Fields(settings)
	if err := write(fields[0], fields[1], fields[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// write inserts rows at a fixed rate until its input ends. It prints each row's id, or its error.
func write(etcd, prefix, catalog string) error {
	ctx := context.Background()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{etcd}, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	rules, err := fleet.Follow(ctx, client, nil, fleet.FollowConfig{Prefix: prefix})
	if err != nil {
		return err
	}
	db := routedBy(catalog, nil)
	arrivals, stop := context.WithCancel(ctx)
	wait := load.Plan{PerSecond: 5, Deadline: time.Minute}.Start(arrivals, func(ctx context.Context, i int) error {
		id := fmt.Sprint(os.Getpid(), "-", i)
		err := insert(ctx, db, id)
		if err != nil {
			id = fmt.Sprintf("failed: %q", err)
		}
		fmt.Println(id)
		return err
	})
	_, err = io.Copy(io.Discard, os.Stdin)
	stop()
	wait()
	return errors.Join(err, rules.Close(ctx), client.Close())
}

// routedBy returns a handle that sends every tenant to the DSN in the catalog.
func routedBy(catalog string, reg *pool.Registry) *sql.DB {
	return mysql.NewRouter(func(context.Context, string) (*mysql.Source, error) {
		dsn, err := os.ReadFile(catalog)
		if err != nil {
			return nil, err
		}
		return mysql.New(mysql.Config{DSN: string(dsn), Pool: pool.Options{Registry: reg, MaxOpen: 4, WaitTimeout: time.Minute}})
	}).OpenDB()
}

// insert takes long enough that a hold finds some under way.
func insert(ctx context.Context, db *sql.DB, id string) error {
	tx, err := db.BeginTx(pool.WithTenant(ctx, "acme"), nil)
	if err != nil {
		return err
	}
	time.Sleep(50 * time.Millisecond)
	if _, err := tx.Exec("INSERT INTO orders VALUES (?)", id); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// homes are two servers, and a catalog that says on which of them acme lives.
type homes struct {
	t              *testing.T
	current, other *server.MySQL
	catalog        string
}

func newHomes(t *testing.T) *homes {
	h := &homes{t, server.Start(t, server.MySQLConfig{}), server.Start(t, server.MySQLConfig{}), filepath.Join(t.TempDir(), "catalog")}
	for _, s := range []*server.MySQL{h.current, h.other} {
		must.OK(t, s.CreateAccount(t.Context(), "app", "hunter2", "acme"))
		must.Get(s.Admin.Exec("CREATE TABLE acme.orders (id VARCHAR(32) PRIMARY KEY)"))(t)
	}
	h.publish()
	return h
}

func (h *homes) publish() {
	must.OK(h.t, os.WriteFile(h.catalog+".new", []byte(h.current.DSN("app", "hunter2", "acme")), 0o600))
	must.OK(h.t, os.Rename(h.catalog+".new", h.catalog))
}

// move fences the old database, copies it and changes the catalog.
func (h *homes) move() {
	must.Get(h.current.Admin.Exec("ALTER DATABASE acme READ ONLY = 1"))(h.t)
	must.Get(h.other.Admin.Exec("ALTER DATABASE acme READ ONLY = 0"))(h.t)
	var ids []string
	for id := range h.orders() {
		ids = append(ids, id)
	}
	must.Get(h.other.Admin.Exec("REPLACE INTO acme.orders VALUES ('" + strings.Join(ids, "'), ('") + "')"))(h.t)
	h.current, h.other = h.other, h.current
	h.publish()
}

func (h *homes) orders() map[string]bool {
	rows := must.Get(h.current.Admin.Query("SELECT id FROM acme.orders"))(h.t) //nolint:rowserrcheck // It is checked below.
	defer rows.Close()
	ids := map[string]bool{}
	for rows.Next() {
		var id string
		must.OK(h.t, rows.Scan(&id))
		ids[id] = true
	}
	must.OK(h.t, rows.Err())
	return ids
}

// writer is a process that runs write.
type writer struct {
	cmd    *exec.Cmd
	input  io.Closer
	stderr probe.Log
	ended  chan struct{}

	mu    sync.Mutex
	lines []string
}

func startWriter(c *cluster, catalog string) *writer {
	t := c.t
	w := &writer{cmd: exec.Command(must.Get(os.Executable())(t)), ended: make(chan struct{})}
	w.cmd.Env, w.cmd.Stderr = append(os.Environ(), fmt.Sprint(writerEnv, "=", c.etcd, " ", c.cfg.Prefix, " ", catalog)), &w.stderr
	w.input = must.Get(w.cmd.StdinPipe())(t)
	output := must.Get(w.cmd.StdoutPipe())(t)
	must.OK(t, w.cmd.Start())
	go func() {
		defer close(w.ended)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			w.mu.Lock()
			w.lines = append(w.lines, lines.Text())
			w.mu.Unlock()
		}
		_ = w.cmd.Wait() // The test reads ProcessState.
	}()
	t.Cleanup(w.kill)
	return w
}

func (w *writer) kill() {
	_ = w.cmd.Process.Kill() // It may have ended already.
	<-w.ended
}

func (w *writer) written() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lines
}

func (w *writer) name() string { return fmt.Sprintf(`/%d"`, w.cmd.Process.Pid) }

func TestATenantMovesUnderTwelveProcessesAndNoWriteFailsOrStrays(t *testing.T) {
	c, h, ctx := newFollowers(t), newHomes(t), t.Context()
	mover := c.node().follow("mover")
	var live []*writer
	for range 12 {
		live = append(live, startWriter(c, h.catalog))
	}
	allWrite := func() {
		for _, w := range live {
			goal := len(w.written()) + 3
			server.Eventually(t, "a process writes", func() bool { return len(w.written()) >= goal })
		}
	}

	allWrite()
	release := must.Get(mover.rules.Hold(ctx, acme))(t)
	live = append(live, startWriter(c, h.catalog))
	server.Eventually(t, "the new process follows", func() bool { return len(mover.state().Processes) == len(live)+1 })
	h.move()
	must.OK(t, release(ctx))

	allWrite()
	release = must.Get(mover.rules.Hold(ctx, acme))(t)
	killed := live[0]
	live = live[1:]
	killed.kill()
	h.move()
	wantLagging(t, release(ctx), killed.name(), live[0].name())

	// A mover whose hold fails releases it and tries again.
	allWrite()
	crashed := live[0]
	live = live[1:]
	crashed.kill()
	release, err := mover.rules.Hold(soon(t), acme)
	wantError(t, err, crashed.name())
	_ = release(ctx) // It names the crashed process too, unless that one's lease has ended by now.
	allWrite()
	release = must.Get(mover.rules.Hold(ctx, acme))(t)
	h.move()
	must.OK(t, release(ctx))

	allWrite()
	for _, w := range live {
		must.OK(t, w.input.Close())
	}
	for _, w := range live {
		if <-w.ended; !w.cmd.ProcessState.Success() {
			t.Errorf("a process failed: %s", w.stderr.String())
		}
	}
	orders, writes := h.orders(), 0
	for _, w := range append(live, killed, crashed) {
		for _, id := range w.written() {
			if writes++; !orders[id] {
				t.Errorf("not on the tenant's server: %s", id)
			}
		}
	}
	t.Logf("%d writes across three moves", writes)
}

func TestAProcessThatWasCutOffDuringAMoveMeetsTheFenceAndThenRoutesAnew(t *testing.T) {
	t.Parallel()
	c, h, ctx := newFollowers(t), newHomes(t), t.Context()
	mover := c.node().follow("mover")
	remote, link := c.remote("remote")
	db := routedBy(h.catalog, remote.reg)
	defer db.Close()
	must.OK(t, insert(ctx, db, "before"))
	cut(link)
	mover.knows("mover")

	release := must.Get(mover.rules.Hold(ctx, acme))(t)
	h.move()
	must.OK(t, release(ctx))
	if err := insert(ctx, db, "astray"); err == nil || !strings.Contains(err.Error(), "read only") {
		t.Fatalf("a write to the old server gave %v", err)
	}

	link.Heal()
	mover.knows("mover", "remote")
	must.OK(t, insert(ctx, db, "after"))
	if orders := h.orders(); len(orders) != 2 || !orders["after"] {
		t.Errorf("the new server has %v", orders)
	}
}

func TestAProcessThatFollowsAgainAfterAMoveRoutesAnew(t *testing.T) {
	t.Parallel()
	c, h, ctx := newFollowers(t), newHomes(t), t.Context()
	mover, web := c.node().follow("mover"), c.node().follow("web")
	db := routedBy(h.catalog, web.reg)
	defer db.Close()
	must.OK(t, insert(ctx, db, "before"))
	must.OK(t, web.rules.Close(ctx))

	release := must.Get(mover.rules.Hold(ctx, acme))(t)
	h.move()
	must.OK(t, release(ctx))
	web.follow("web")
	must.OK(t, insert(ctx, db, "after"))
}
