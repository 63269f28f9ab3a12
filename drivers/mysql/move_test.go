package mysql_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

// whereabouts is what every tenant checks. Each has a table mine that holds its database's name.
const whereabouts = "SELECT CONCAT_WS(' ', SUBSTRING_INDEX(CURRENT_USER(), '@', 1), DATABASE(), name) FROM mine WHERE 1 = ?"

// tenant is a source, with what it should see.
type tenant struct {
	*mysql.Source
	db             *sql.DB
	user, database string
}

// newDatabase makes one that the user may use.
func (r *rig) newDatabase(user, name string) string {
	r.ok(r.srv.CreateAccount(background, user, password, name))
	quoted := "`" + strings.ReplaceAll(name, "`", "``") + "`"
	r.admin(fmt.Sprintf("CREATE TABLE %s.mine AS SELECT CONVERT(X'%x' USING utf8mb4) AS name", quoted, name))
	return name
}

func (r *rig) derive(parent *mysql.Source, t mysql.Tenant) tenant {
	r.Helper()
	src := must.Get(parent.Tenant(t))(r)
	db := src.OpenDB()
	r.Cleanup(func() { db.Close() })
	return tenant{src, db, src.Key().User, src.Key().Database}
}

// newTenant makes a database, and unless parent moves among databases only, an account.
func (r *rig) newTenant(parent *mysql.Source, reuse mysql.Reuse) tenant {
	r.Helper()
	name := fmt.Sprintf("t%d", names.Add(1))
	if reuse == mysql.ReuseDatabases {
		return r.derive(parent, mysql.Tenant{Database: r.newDatabase(r.user, name)})
	}
	return r.derive(parent, mysql.Tenant{User: name, Password: password, Database: r.newDatabase(name, name)})
}

var errCrossed = errors.New("a tenant got another's session")

func (t tenant) check(row *sql.Row) error {
	var got string
	if err := row.Scan(&got); err != nil {
		if errors.Is(err, serverError(1142)) || errors.Is(err, serverError(1146)) {
			return fmt.Errorf("%w: %w", errCrossed, err)
		}
		return err
	}
	if want := fmt.Sprintf("%s %s %[2]s", t.user, t.database); got != want {
		return fmt.Errorf("%w: %q, want %q", errCrossed, got, want)
	}
	return nil
}

// visit checks who and where the tenant is, and returns the server's id of the connection.
func (r *rig) visit(t tenant) string {
	r.Helper()
	conn := r.connect(t.Source)
	defer conn.Close()
	r.ok(t.check(conn.QueryRowContext(background, whereabouts, 1)))
	return r.id(conn)
}

func (r *rig) limit(sockets int) { r.ok(r.reg.SetServerLimit(r.addr, sockets)) }

// moves tells whether the server allows that kind of move.
func (r *rig) moves(reuse mysql.Reuse) bool { return reuse == mysql.ReuseDatabases || !r.srv.MariaDB }

// wantMove lets a and then b visit.
func (r *rig) wantMove(a, b tenant, want bool) {
	r.Helper()
	if moved := r.visit(a) == r.visit(b); moved != want {
		r.Errorf("the connection of %v went to %v: %t, want %t", a, b, moved, want)
	}
}

func eachReuse(t *testing.T, test func(r *rig, reuse mysql.Reuse)) {
	t.Run("databases", func(t *testing.T) { test(newRig(t), mysql.ReuseDatabases) })
	t.Run("accounts", func(t *testing.T) { test(newRig(t), mysql.ReuseAccounts) })
}

func TestReuseInTheStringMovesAConnection(t *testing.T) {
	eachReuse(t, func(r *rig, reuse mysql.Reuse) {
		r.limit(1)
		option := map[mysql.Reuse]string{mysql.ReuseDatabases: "reuse=databases", mysql.ReuseAccounts: "reuse=accounts"}[reuse]
		// Neither is derived from the other.
		a := r.newTenant(r.source(mysql.Config{DSN: r.dsn(option)}), reuse)
		b := r.newTenant(r.source(mysql.Config{Reuse: reuse}), reuse)
		r.wantMove(a, b, r.moves(reuse))
		r.wantMove(b, a, r.moves(reuse))
		if stats := r.reg.Info().Stats[r.addr]; r.moves(reuse) && (stats.Dials != 1 || stats.Moves != 2) {
			r.Errorf("%d dials and %d moves, want 1 and 2", stats.Dials, stats.Moves)
		}
	})
}

func TestAMoveStandsInForThePing(t *testing.T) {
	eachReuse(t, func(r *rig, reuse mysql.Reuse) {
		if !r.moves(reuse) {
			r.Skip("MariaDB dials instead")
		}
		r.limit(1)
		var pings atomic.Int64
		parent := r.source(mysql.Config{Reuse: reuse, Dial: tapping(func(_ net.Conn, sent []byte) []byte {
			if string(sent) == "\x01\x00\x00\x00\x0e" {
				pings.Add(1)
			}
			return sent
		})})
		a, b := r.newTenant(parent, reuse), r.newTenant(parent, reuse)
		r.wantMove(a, b, true)
		r.visit(b)
		if pings.Load() != 1 {
			r.Errorf("%d pings for a dial, a move and a plain checkout, want 1", pings.Load())
		}
	})
}

func TestWhatKeepsAConnectionFromMoving(t *testing.T) {
	hook := running("SET @hook = 1")
	for name, differ := range map[string]func(r *rig, a, b *mysql.Config){
		"the giver has not opted in": func(_ *rig, a, _ *mysql.Config) { a.Reuse = mysql.ReuseNone },
		"the taker has not opted in": func(_ *rig, _, b *mysql.Config) { b.Reuse = mysql.ReuseNone },
		"the other kind of reuse":    func(_ *rig, a, b *mysql.Config) { b.Reuse = mysql.ReuseDatabases + mysql.ReuseAccounts - a.Reuse },
		"a persist id":               func(_ *rig, a, _ *mysql.Config) { a.Pool.PersistID = "reports" },
		"kept sessions":              func(_ *rig, a, b *mysql.Config) { a.Sessions, b.Sessions = mysql.KeepSessions, mysql.KeepSessions },
		"a hook":                     func(_ *rig, a, _ *mysql.Config) { a.PrepareSession = hook },
		"two hooks":                  func(_ *rig, a, b *mysql.Config) { a.PrepareSession, b.PrepareSession = hook, hook },
		"a dialer":                   func(_ *rig, a, _ *mysql.Config) { a.Dial = new(net.Dialer).DialContext },
		"TLS":                        func(r *rig, a, _ *mysql.Config) { a.DSN = r.dsn("tls=preferred") },
		"multiStatements":            func(r *rig, a, _ *mysql.Config) { a.DSN = r.dsn("multiStatements=true") },
		"clientFoundRows":            func(r *rig, _, b *mysql.Config) { b.DSN = r.dsn("clientFoundRows=true") },
	} {
		t.Run(name, func(t *testing.T) {
			eachReuse(t, func(r *rig, reuse mysql.Reuse) {
				r.limit(1)
				a, b := mysql.Config{Reuse: reuse}, mysql.Config{Reuse: reuse}
				differ(r, &a, &b)
				r.wantMove(r.newTenant(r.source(a), reuse), r.newTenant(r.source(b), reuse), false)
				if failed := r.reg.Info().Stats[r.addr].MoveErrors; failed > 0 {
					r.Errorf("%d moves were tried", failed)
				}
			})
		})
	}
}

func TestNoConnectionOlderThanAResetMovesIn(t *testing.T) {
	eachReuse(t, func(r *rig, reuse mysql.Reuse) {
		r.limit(1)
		parent := r.source(mysql.Config{Reuse: reuse})
		a, b := r.newTenant(parent, reuse), r.newTenant(parent, reuse)
		old := r.visit(a)
		b.Reset()
		if r.visit(b) == old {
			r.Error("the old connection moved in")
		}
		r.wantMove(b, a, r.moves(reuse))
	})
}

func TestAPreparedStatementStaysInItsTenantsDatabase(t *testing.T) {
	eachReuse(t, func(r *rig, reuse mysql.Reuse) {
		r.limit(1)
		parent := r.source(mysql.Config{Reuse: reuse})
		tenants := []tenant{r.newTenant(parent, reuse), r.newTenant(parent, reuse)}
		var statements []*sql.Stmt
		for _, t := range tenants {
			statement := must.Get(t.db.Prepare(whereabouts))(r)
			defer statement.Close()
			statements = append(statements, statement)
		}
		for _, i := range []int{0, 1, 1, 0, 0, 1} {
			r.ok(tenants[i].check(statements[i].QueryRow(1)))
		}
		r.wantMove(tenants[0], tenants[1], r.moves(reuse))
	})
}

func TestARefusedTenantGetsTheServersErrorAndCostsOneSocket(t *testing.T) {
	for name, c := range map[string]struct {
		reuse  mysql.Reuse
		change mysql.Tenant
		admin  string
	}{
		"a denied database":            {mysql.ReuseDatabases, mysql.Tenant{Database: "mysql"}, "DO '%s'"},
		"a dropped database":           {mysql.ReuseDatabases, mysql.Tenant{}, "DROP DATABASE %s"},
		"a wrong password":             {mysql.ReuseAccounts, mysql.Tenant{Password: "wrong"}, "DO '%s'"},
		"a locked account":             {mysql.ReuseAccounts, mysql.Tenant{}, "ALTER USER %s ACCOUNT LOCK"},
		"a dropped account":            {mysql.ReuseAccounts, mysql.Tenant{}, "DROP USER %s"},
		"an account that requires TLS": {mysql.ReuseAccounts, mysql.Tenant{}, "ALTER USER %s REQUIRE SSL"},
		"an account's denied database": {mysql.ReuseAccounts, mysql.Tenant{Database: "mysql"}, "DO '%s'"},
	} {
		t.Run(name, func(t *testing.T) {
			const warm = 8
			r := newRig(t)
			r.limit(warm)
			parent := r.source(mysql.Config{Reuse: c.reuse})
			good, bad := r.newTenant(parent, c.reuse), r.newTenant(parent, c.reuse)
			r.admin(fmt.Sprintf(c.admin, bad.database))
			if c.change != (mysql.Tenant{}) {
				bad = r.derive(bad.Source, c.change)
			}
			plain := must.Get(sql.Open("mysql", r.srv.DSN(bad.user, bad.Key().Password.Reveal(), bad.database)))(r)
			defer plain.Close()
			refusal := plain.Ping()
			if refusal == nil {
				t.Fatal("the plain driver logs in")
			}

			r.warm(good.Source, warm)
			together(32, func(int) { r.is(bad.db.Ping(), refusal) })
			if left := r.total().InPool; r.moves(c.reuse) && left < warm-1 {
				t.Errorf("%d of %d warm connections are left", left, warm)
			}
			r.visit(good)
		})
	}
}

func TestOneWrongPasswordIsOneFailedLogin(t *testing.T) {
	r := newRig(t)
	if r.srv.MariaDB {
		t.Skip("MariaDB dials instead")
	}
	r.limit(1)
	parent := r.source(mysql.Config{Reuse: mysql.ReuseAccounts})
	a, b := r.newTenant(parent, mysql.ReuseAccounts), r.newTenant(parent, mysql.ReuseAccounts)
	r.admin("ALTER USER " + b.user + " FAILED_LOGIN_ATTEMPTS 2 PASSWORD_LOCK_TIME 1")
	r.visit(a)
	r.is(r.derive(b.Source, mysql.Tenant{Password: "wrong"}).db.Ping(), serverError(1045))
	r.visit(b)
}

// Each write and each read of a move fails or is cancelled in turn.
func TestNothingCrossesWhenAMoveIsCutShort(t *testing.T) {
	for _, fault := range []string{"close", "cancel"} {
		t.Run(fault, func(t *testing.T) {
			eachReuse(t, func(r *rig, reuse mysql.Reuse) {
				r.limit(1)
				var countdown atomic.Int64
				var cancel atomic.Pointer[context.CancelFunc]
				parent := r.source(mysql.Config{DSN: r.dsn("time_zone='%2B01:00'"), Reuse: reuse, Dial: stepping(func(socket net.Conn) {
					switch {
					case countdown.Add(-1) != 0:
					case fault == "close":
						_ = socket.Close()
					default:
						(*cancel.Load())()
					}
				})})
				a, b := r.newTenant(parent, reuse), r.newTenant(parent, reuse)
				for step := int64(1); ; step++ {
					r.eventuallyVisit(a)
					ctx, stop := context.WithCancel(background)
					cancel.Store(&stop)
					countdown.Store(step)
					err := b.check(b.db.QueryRowContext(ctx, whereabouts, 1))
					missed := countdown.Swap(0) > 0
					stop()
					if errors.Is(err, errCrossed) || missed && err != nil {
						r.Fatalf("at step %d: %v", step, err)
					}
					if missed {
						break
					}
					if step%2 == 0 { // Otherwise a is the first to meet what is left.
						r.eventuallyVisit(b)
					}
				}
			})
		})
	}
}

// eventuallyVisit outlasts a back-off.
func (r *rig) eventuallyVisit(t tenant) {
	r.Helper()
	server.Eventually(r, "the tenant to be served", func() bool {
		err := t.check(t.db.QueryRow(whereabouts, 1))
		if errors.Is(err, errCrossed) {
			r.Fatal(err)
		}
		return err == nil
	})
}

// stepping returns a dialer whose sockets call step before each read and write.
func stepping(step func(socket net.Conn)) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return steppingSocket{conn, step}, err
	}
}

type steppingSocket struct {
	net.Conn
	step func(net.Conn)
}

func (s steppingSocket) Read(p []byte) (int, error) {
	s.step(s.Conn)
	return s.Conn.Read(p)
}

func (s steppingSocket) Write(p []byte) (int, error) {
	s.step(s.Conn)
	return s.Conn.Write(p)
}

func TestNothingCrossesUnderLoad(t *testing.T) {
	eachReuse(t, func(r *rig, reuse mysql.Reuse) {
		r.limit(8)
		parent := r.source(mysql.Config{Reuse: reuse})
		tenants := make([]tenant, 30)
		for i := range tenants {
			tenants[i] = r.newTenant(parent, reuse)
		}
		together(32, func(int) {
			for range 50 {
				t, patience := tenants[rand.N(len(tenants))], time.Minute
				if rand.N(10) == 0 {
					patience = rand.N(10 * time.Millisecond)
				}
				ctx, cancel := context.WithTimeout(background, patience)
				err := t.check(t.db.QueryRowContext(ctx, whereabouts+" AND @left IS NULL", 1))
				if err == nil && rand.N(10) == 0 {
					_, err = t.db.ExecContext(ctx, "SELECT @left := 1")
				}
				if errors.Is(err, errCrossed) || errors.Is(err, sql.ErrNoRows) || err != nil && patience == time.Minute {
					r.Error(err)
				}
				cancel()
			}
		})
		if stats := r.reg.Info().Stats[r.addr]; r.moves(reuse) && stats.Moves < 2*stats.Dials {
			r.Errorf("%d moves and %d dials", stats.Moves, stats.Dials)
		}
	})
}

func TestConnectionsMoveOnAHostOfAList(t *testing.T) {
	eachReuse(t, func(r *rig, reuse mysql.Reuse) {
		const budget = 3 // of which the watcher of the hosts takes one
		r.limit(budget)
		r.proxy()
		r.limit(budget)
		parent := r.source(mysql.Config{DSN: fmt.Sprintf("%s:%s@tcp(%s,%s)/?target=any", r.user, password, r.srv.Addr, r.addr), Reuse: reuse})
		for range 2 * budget {
			r.visit(r.newTenant(parent, reuse))
		}
		stats := r.reg.Info().Stats
		if moves := stats[r.srv.Addr].Moves + stats[r.addr].Moves; (moves > 0) != r.moves(reuse) {
			r.Errorf("%d moves", moves)
		}
	})
}

func TestChurnWithoutReuseNamesTheSetting(t *testing.T) {
	r := newRig(t)
	r.limit(1)
	parent := r.source(mysql.Config{})
	a, b := r.newTenant(parent, mysql.ReuseDatabases), r.newTenant(parent, mysql.ReuseAccounts)
	server.Eventually(t, "the advice", func() bool {
		r.wantMove(a, b, false)
		return strings.Contains(r.logs.String(), "reuse=")
	})
	if log := r.settledLog(); strings.Count(log, "reuse=databases") != 1 || strings.Count(log, "reuse=accounts") != 1 {
		t.Errorf("the log:\n%s", log)
	}
}

func TestTenantsShareTheirParentsCallbacks(t *testing.T) {
	r := newRig(t)
	r.limit(1)
	var asked atomic.Int64
	parent := r.source(mysql.Config{Reuse: mysql.ReuseDatabases, Password: "stale", Credentials: func(context.Context) (_, _ string, _ error) {
		asked.Add(1)
		return "", password, nil
	}})
	a, b := r.newTenant(parent, mysql.ReuseDatabases), r.newTenant(parent, mysql.ReuseDatabases)
	r.wantMove(a, b, true)
	// By another way, so that no cache can be the reason.
	again := r.derive(b.Source, mysql.Tenant{User: r.user, Database: a.database})
	if again.Key().Digest() != a.Key().Digest() || r.derive(parent, mysql.Tenant{User: r.user}).Key().Digest() != parent.Key().Digest() {
		t.Error("equal tenants have different pools")
	}
	r.visit(r.newTenant(parent, mysql.ReuseAccounts))
	if asked.Load() != 1 {
		t.Errorf("Credentials was asked %d times, want once: a tenant's password replaces it", asked.Load())
	}
	if _, err := parent.Tenant(mysql.Tenant{}); err == nil || !strings.Contains(err.Error(), "empty") {
		t.Errorf("a tenant with no name: got the error %v", err)
	}
	if _, err := parent.Tenant(mysql.Tenant{User: "other"}); err == nil || !strings.Contains(err.Error(), "Tenant.Password") {
		t.Errorf("another user with the parent's credentials: got the error %v", err)
	}
}

// Credentials overrides the parent's own password, which therefore proves nothing.
func TestATenantsPasswordNeverLeadsToWhatCredentialsOpened(t *testing.T) {
	eachReuse(t, func(r *rig, reuse mysql.Reuse) {
		r.limit(1)
		parent := r.source(mysql.Config{
			Reuse: reuse, Password: "stale", Dial: new(net.Dialer).DialContext,
			Credentials: func(context.Context) (_, _ string, _ error) { return "", password, nil },
		})
		a, b := r.newTenant(parent, mysql.ReuseDatabases), r.newTenant(parent, mysql.ReuseDatabases)
		for _, database := range []string{a.database, b.database} {
			r.visit(a)
			r.is(r.derive(parent, mysql.Tenant{Password: "stale", Database: database}).db.Ping(), serverError(1045))
		}
		r.wantMove(a, r.newTenant(parent, reuse), r.moves(reuse))
	})
}

func TestTenantsWithTheSameLettersStayApart(t *testing.T) {
	parent := must.Get(mysql.New(mysql.Config{DSN: "app:pw@tcp(127.0.0.1:1)/shop"}))(t)
	for _, want := range []mysql.Tenant{{User: "ab", Password: "c", Database: "d"}, {User: "a", Password: "bc", Database: "d"}, {User: "a", Password: "b", Database: "cd"}} {
		key := must.Get(parent.Tenant(want))(t).Key()
		if got := (mysql.Tenant{User: key.User, Password: key.Password.Reveal(), Database: key.Database}); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestATenantShowsNoPassword(t *testing.T) {
	secret := mysql.Tenant{User: "acme", Password: password}
	src := must.Get(must.Get(mysql.New(mysql.Config{DSN: "tcp(127.0.0.1:1)/?reuse=accounts"}))(t).Tenant(secret))(t)
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+[1]v %#[1]v %s %+[2]v %#[2]v %+v %#[3]v %s", secret, src, *src, must.Get(json.Marshal(secret))(t))
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "tenant", secret)
	if strings.Contains(out.String(), password) || !strings.Contains(out.String(), "acme") {
		t.Error(out.String())
	}
}

func TestAnUnknownReuseIsRefused(t *testing.T) {
	for _, cfg := range []mysql.Config{{DSN: "/shop", Reuse: 9}, {DSN: "/shop?reuse=true"}} {
		if _, err := mysql.New(cfg); err == nil || !strings.Contains(strings.ToLower(err.Error()), "databases") {
			t.Errorf("got the error %v", err)
		}
	}
}
