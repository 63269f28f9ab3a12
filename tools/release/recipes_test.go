package release

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// closePools is the manual's recipe for the end of a user's test.
func closePools(t testing.TB) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if err := pool.Default().Offboard(ctx, pool.Match{Server: "127.0.0.1"}); err != nil {
		t.Error("a connection has leaked:", err)
	}
}

func TestTheManualHasTheRecipeThatIsTested(t *testing.T) {
	source := must.Get(os.ReadFile("recipes_test.go"))(t)
	recipe := regexp.MustCompile(`(?ms)^func closePools\(.*?^}`).FindString(string(source))
	page := must.Get(os.ReadFile(filepath.Join(root, "docs/migrating.md")))(t)
	if recipe == "" || !strings.Contains(string(page), recipe) {
		t.Errorf("docs/migrating.md lacks this recipe:\n%s", recipe)
	}
}

// usersTest takes down the errors of a test that is meant to fail.
type usersTest struct {
	testing.TB
	errors []string
}

func (u *usersTest) Error(args ...any) { u.errors = append(u.errors, fmt.Sprint(args...)) }

// A borrower takes a connection from the default registry, and returns what gives it back.
type borrower func(t *testing.T) (giveBack func() error)

func borrowers(t *testing.T) map[string]borrower {
	mysqld, mongod := server.Start(t, server.MySQLConfig{}), server.Start(t, server.MongoConfig{})
	must.OK(t, mysqld.CreateAccount(t.Context(), "app", "pw", "shop"))
	must.OK(t, mongod.CreateUser(t.Context(), "app", "pw", "shop"))
	dsn, uri := mysqld.DSN("app", "pw", "shop"), mongod.URI("app", "pw", "shop")

	// As in a service, the handles outlast each test.
	plain := must.Get(mysql.Open(dsn + "?pool_min_idle=2"))(t)
	routed := mysql.NewRouter(func(context.Context, string) (*mysql.Source, error) {
		return mysql.New(mysql.Config{DSN: dsn})
	}).OpenDB()
	t.Cleanup(func() {
		must.OK(t, plain.Close())
		must.OK(t, routed.Close())
	})
	documents := must.Get(mongo.New(mongo.Config{URI: uri}))(t)

	return map[string]borrower{
		"Tx": func(t *testing.T) func() error {
			return must.Get(plain.BeginTx(t.Context(), nil))(t).Rollback
		},
		"routed Rows": func(t *testing.T) func() error {
			return must.Get(routed.QueryContext(pool.WithTenant(t.Context(), "acme"), "SELECT 1"))(t).Close
		},
		"mysql.Connect": func(t *testing.T) func() error { return must.Get(mysql.Connect(t.Context(), dsn))(t).Close },
		"mongo.Connect": func(t *testing.T) func() error { return must.Get(mongo.Connect(t.Context(), uri))(t).Close },
		"Share":         func(t *testing.T) func() error { return must.Get(documents.Share(t.Context()))(t).Close },
	}
}

// Each subtest also shows that the ones before it have left the default registry usable.
func TestTheRecipeForAUsersTests(t *testing.T) {
	for name, borrow := range borrowers(t) {
		t.Run("no goroutine is left after "+name, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			defer closePools(t)
			must.OK(t, borrow(t)())
		})
		t.Run("a leak fails the test after "+name, func(t *testing.T) {
			giveBack, leaky := borrow(t), &usersTest{TB: t}
			closePools(leaky)
			if len(leaky.errors) != 1 || !strings.Contains(leaky.errors[0], "had not come back") {
				t.Errorf("the test's errors are %q, want one about the leak", leaky.errors)
			}
			_ = giveBack() // It may report that its connection was killed.
			closePools(t)
		})
	}
}
