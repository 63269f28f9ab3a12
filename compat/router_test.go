package compat

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	"github.com/XSAM/otelsql"
	"github.com/jmoiron/sqlx"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/mysqldialect"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/pconn/pconn/compat/internal/ent"
	entnote "github.com/pconn/pconn/compat/internal/ent/note"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

var secondMySQLd = server.Share(server.MySQLConfig{})

// A home is a tenant's database on one server. Its methods go around pconn.
type home struct {
	admin *sql.DB
	notes string // the table's full name
	src   *mysql.Source
}

func newHome(t *testing.T, srv *server.MySQL, reg *pool.Registry) *home {
	name := fmt.Sprint("tenant", databases.Add(1))
	// With one account for all, connections pass from one tenant's database to another's.
	must.OK(t, srv.CreateAccount(t.Context(), "routed", "pw", name))
	h := &home{admin: srv.Admin, notes: name + ".notes"}
	h.exec(t, "CREATE TABLE "+h.notes+" (id BIGINT AUTO_INCREMENT PRIMARY KEY, owner VARCHAR(40) NOT NULL)")
	h.src = must.Get(mysql.New(mysql.Config{DSN: srv.DSN("routed", "pw", name), Pool: pool.Options{Registry: reg}}))(t)
	return h
}

func (h *home) exec(t *testing.T, query string) {
	t.Helper()
	must.Get(h.admin.ExecContext(t.Context(), query))(t)
}

// handOver moves the rows to another home.
func (h *home) handOver(t *testing.T, to *home) {
	if rows := table(t, h.admin, "SELECT CONCAT('(', id, ',', QUOTE(owner), ')') FROM "+h.notes); len(rows) > 0 {
		to.exec(t, "INSERT INTO "+to.notes+" VALUES "+strings.Join(rows, ","))
		h.exec(t, fmt.Sprint("DELETE FROM ", h.notes, " ORDER BY id LIMIT ", len(rows)))
	}
}

// A tenant lives in one home, and has an empty one on the other server.
type tenant struct {
	name   string
	home   atomic.Pointer[home]
	spare  *home
	served atomic.Int64
}

func (tn *tenant) move(t *testing.T, reg *pool.Registry) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	release := must.Get(reg.Hold(ctx, pool.Match{Tenant: tn.name}))(t)
	defer release()
	tn.home.Load().handOver(t, tn.spare)
	tn.spare = tn.home.Swap(tn.spare)
}

// newTenants returns tenants who live on two servers in turn, and their router.
func newTenants(t *testing.T, reg *pool.Registry, names ...string) ([]*tenant, *mysql.Router) {
	servers := []*server.MySQL{mysqld.Get(t), secondMySQLd.Get(t)}
	var tenants []*tenant
	for i, name := range names {
		tn := &tenant{name: name, spare: newHome(t, servers[(i+1)%2], reg)}
		tn.home.Store(newHome(t, servers[i%2], reg))
		tenants = append(tenants, tn)
	}
	return tenants, mysql.NewRouter(func(_ context.Context, name string) (*mysql.Source, error) {
		return tenants[slices.Index(names, name)].home.Load().src, nil
	})
}

// A notebook is one library's client, which all tenants use. No query of its own filters by owner.
type notebook struct {
	// add writes a note in a transaction.
	add func(ctx context.Context, owner string) error
	// owners reads the owner of every note, outside any transaction.
	owners func(ctx context.Context) ([]string, error)
}

// visit writes a note, and fails unless all the notes that it then reads are the tenant's.
func (n notebook) visit(ctx context.Context, tn *tenant) error {
	ctx = pool.WithTenant(ctx, tn.name)
	earlier := tn.served.Load()
	if err := n.add(ctx, tn.name); err != nil {
		return err
	}
	owners, err := n.owners(ctx)
	if err != nil {
		return err
	}
	for _, owner := range owners {
		if owner != tn.name {
			return fmt.Errorf("%s has read a row of %s", tn.name, owner)
		}
	}
	if int64(len(owners)) <= earlier {
		return fmt.Errorf("%s has read %d rows after writing %d", tn.name, len(owners), earlier+1)
	}
	tn.served.Add(1)
	return nil
}

func gormNotebook(t *testing.T, handle *sql.DB) notebook {
	type Note struct {
		ID    int64
		Owner string
	}
	// At start-up there is no tenant, so GORM must neither ping nor ask for the version.
	db := must.Get(gorm.Open(
		gormmysql.New(gormmysql.Config{Conn: handle, SkipInitializeWithVersion: true}),
		&gorm.Config{PrepareStmt: true, DisableAutomaticPing: true, Logger: logger.Discard},
	))(t)
	return notebook{
		// GORM puts each Create into a transaction.
		add: func(ctx context.Context, owner string) error {
			return db.WithContext(ctx).Create(&Note{Owner: owner}).Error
		},
		owners: func(ctx context.Context) (owners []string, err error) {
			err = db.WithContext(ctx).Model(&Note{}).Where("id > ?", 0).Pluck("owner", &owners).Error
			return owners, err
		},
	}
}

func sqlxNotebook(t *testing.T, handle *sql.DB) notebook {
	db := sqlx.NewDb(handle, "mysql")
	// Both statements are prepared once, with no tenant.
	insert := must.Get(db.PrepareNamed("INSERT INTO notes (owner) VALUES (:owner)"))(t)
	list := must.Get(db.Preparex("SELECT owner FROM notes WHERE id > ?"))(t)
	t.Cleanup(func() { must.OK(t, errors.Join(insert.Close(), list.Close())) })
	return notebook{
		add: func(ctx context.Context, owner string) error {
			tx, err := db.BeginTxx(ctx, nil)
			if err != nil {
				return err
			}
			_, err = tx.NamedStmt(insert).Exec(map[string]any{"owner": owner})
			return errors.Join(err, tx.Commit())
		},
		owners: func(ctx context.Context) (owners []string, err error) {
			err = list.SelectContext(ctx, &owners, 0)
			return owners, err
		},
	}
}

func entNotebook(_ *testing.T, handle *sql.DB) notebook {
	client := ent.NewClient(ent.Driver(entsql.OpenDB(dialect.MySQL, handle)))
	return notebook{
		add: func(ctx context.Context, owner string) error {
			tx, err := client.Tx(ctx)
			if err != nil {
				return err
			}
			return errors.Join(tx.Note.Create().SetOwner(owner).Exec(ctx), tx.Commit())
		},
		owners: func(ctx context.Context) ([]string, error) {
			return client.Note.Query().Where(entnote.IDGT(0)).Select(entnote.FieldOwner).Strings(ctx)
		},
	}
}

func bunNotebook(_ *testing.T, handle *sql.DB) notebook {
	type Note struct {
		ID    int64 `bun:",pk,autoincrement"`
		Owner string
	}
	// bun asks for the server's version with no tenant, logs the error and goes on.
	db := bun.NewDB(handle, mysqldialect.New())
	return notebook{
		add: func(ctx context.Context, owner string) error {
			return db.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
				_, err := tx.NewInsert().Model(&Note{Owner: owner}).Exec(ctx)
				return err
			})
		},
		owners: func(ctx context.Context) (owners []string, err error) {
			err = db.NewSelect().Model((*Note)(nil)).Column("owner").Where("id > ?", 0).Scan(ctx, &owners)
			return owners, err
		},
	}
}

func TestOneRoutedHandleServesTenantsWhileTheyMove(t *testing.T) {
	libraries := map[string]func(*testing.T, *sql.DB) notebook{"GORM": gormNotebook, "sqlx": sqlxNotebook, "ent": entNotebook, "bun": bunNotebook}
	for name, open := range libraries {
		t.Run(name, func(t *testing.T) {
			reg := testreg.New(t, pool.Config{MaxConnsPerServer: 6})
			tenants, router := newTenants(t, reg, "acme", "globex", "initech", "umbrella")
			db := router.OpenDB()
			defer db.Close()
			book := open(t, db)

			arriving, stop := context.WithCancel(t.Context())
			var ended atomic.Int64
			wait := load.Plan{PerSecond: 150, Deadline: time.Minute, Seed: 1}.Start(arriving, func(ctx context.Context, i int) error {
				defer ended.Add(1)
				return book.visit(ctx, tenants[i%len(tenants)])
			})
			// Failed requests are reported also when a move ends the test early.
			finish := sync.OnceValue(func() load.Outcomes {
				stop()
				outcomes := wait()
				if failed := outcomes.Failed(); len(failed) > 0 {
					t.Errorf("%d of %d requests failed, the first with: %v", len(failed), len(outcomes), failed[0].Err)
				}
				return outcomes
			})
			defer finish()

			// Requests pace the moves, not the clock, so that a slow machine has traffic between them too.
			traffic := func() {
				goal := ended.Load() + int64(3*len(tenants))
				server.Eventually(t, "more requests", func() bool { return ended.Load() >= goal })
			}
			moves := 2 * len(tenants)
			for i := range moves {
				traffic()
				tenants[i%len(tenants)].move(t, reg)
			}
			traffic()

			t.Logf("%d moves under %d requests", moves, len(finish()))
			for _, tn := range tenants {
				for h, want := range map[*home]int64{tn.home.Load(): tn.served.Load(), tn.spare: 0} {
					if got := table(t, h.admin, "SELECT COUNT(*) FROM "+h.notes)[0]; got != fmt.Sprint(want) {
						t.Errorf("%s has %s rows in %s, want %d", tn.name, got, h.notes, want)
					}
				}
			}
		})
	}
}

func TestOtelsqlWrapsARouter(t *testing.T) {
	tenants, router := newTenants(t, testreg.New(t, pool.Config{}), "acme", "globex")
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	defer func() { must.OK(t, provider.Shutdown(context.Background())) }()
	db := otelsql.OpenDB(router.Connector(), otelsql.WithTracerProvider(provider))
	defer db.Close()
	book := sqlxNotebook(t, db)

	for _, tn := range slices.Repeat(tenants, 2) {
		ctx, request := provider.Tracer("test").Start(t.Context(), "request")
		must.OK(t, book.visit(ctx, tn))
		request.End()
		for _, want := range []string{"sql.conn.begin_tx", "sql.tx.commit", "sql.stmt.query"} {
			if !slices.ContainsFunc(spans.Ended(), func(s sdktrace.ReadOnlySpan) bool {
				return s.Name() == want && s.Parent().SpanID() == request.SpanContext().SpanID()
			}) {
				t.Errorf("%s's request has no span %s", tn.name, want)
			}
		}
	}
	if _, err := book.owners(t.Context()); !errors.Is(err, pool.ErrNoTenant) {
		t.Errorf("through the wrapper, a query with no tenant gives %v", err)
	}
}
