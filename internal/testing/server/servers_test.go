package server

import (
	"database/sql"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.uber.org/goleak"

	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
)

var mysqld = Share(MySQLConfig{})

func TestMain(m *testing.M) { goleak.VerifyTestMain(runner{m}) }

type runner struct{ m *testing.M }

func (r runner) Run() int { return Run(r.m) }

func openMySQL(t *testing.T, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open("mysql", dsn)
	must.OK(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func queryString(t *testing.T, db *sql.DB, query string) (s string) {
	t.Helper()
	must.OK(t, db.QueryRowContext(t.Context(), query).Scan(&s))
	return s
}

func connectMongo(t *testing.T, uri string) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	must.OK(t, err)
	t.Cleanup(func() { disconnect(client) })
	return client
}

func TestMySQLAccountsAndCounters(t *testing.T) {
	s, ctx := mysqld.Get(t), t.Context()
	must.OK(t, s.CreateAccount(ctx, "o'neil", "p@ss'word", "odd`name?"))
	before, err := s.Status(ctx, "Connections")
	must.OK(t, err)
	dsn := s.DSN("o'neil", "p@ss'word", "odd`name?")
	if got := queryString(t, openMySQL(t, dsn), "SELECT DATABASE()"); got != "odd`name?" {
		t.Errorf("database = %q", got)
	}
	after, err := s.Status(ctx, "Connections")
	must.OK(t, err)
	if after != before+1 {
		t.Errorf("one dial took Connections from %d to %d", before, after)
	}
	if err := openMySQL(t, dsn+"?tls=skip-verify").PingContext(ctx); err == nil {
		t.Error("a server without a certificate offers TLS")
	}
	const plugin = "SELECT plugin_status FROM information_schema.plugins WHERE plugin_name IN ('auth_socket', 'unix_socket')"
	if got := queryString(t, s.Admin, plugin); got != "ACTIVE" {
		t.Errorf("socket authentication is %s", got)
	}
}

func TestMySQLWithTLSKeepsItsDataAcrossRestarts(t *testing.T) {
	ca, ctx := cert.NewCA(t), t.Context()
	s := Start(t, MySQLConfig{TLS: ca.Server(t), Flags: []string{"--max-connections=33"}})
	const uuid = "SELECT @@server_uuid"
	if !s.MariaDB && queryString(t, s.Admin, uuid) == queryString(t, mysqld.Get(t).Admin, uuid) {
		t.Error("two servers have one server_uuid")
	}
	must.OK(t, s.CreateAccount(ctx, "app", "pw", "shop"))
	must.OK(t, mysql.RegisterTLSConfig("alice", ca.Client(t, "alice").ClientConfig()))
	for _, q := range []string{"ALTER USER app REQUIRE X509", "CREATE TABLE shop.t (n INT)", "INSERT INTO shop.t VALUES (7)"} {
		_, err := s.Admin.ExecContext(ctx, q)
		must.OK(t, err)
	}
	dsn := s.DSN("app", "pw", "shop") + "?tls=alice"
	for _, end := range []func(){s.Kill, s.Stop} {
		end()
		if s.Admin.PingContext(ctx) == nil {
			t.Fatal("the server still answers")
		}
		must.OK(t, s.Start(ctx))
		if got := queryString(t, openMySQL(t, dsn), "SELECT CONCAT(n, ' ', @@max_connections) FROM t"); got != "7 33" {
			t.Errorf("row and max_connections = %s, want 7 33", got)
		}
	}
}

func TestMongoAuthenticatesCountsAndRestarts(t *testing.T) {
	ca, ctx := cert.NewCA(t), t.Context()
	s := Start(t, MongoConfig{TLS: ca.Server(t)})
	insert := func(uri string) error {
		_, err := connectMongo(t, uri).Database("shop").Collection("c").InsertOne(ctx, bson.M{})
		return err
	}
	must.OK(t, s.CreateUser(ctx, "a:b", "p@ss", "shop"))
	if open, _, err := s.Connections(ctx); err != nil || open < 2 {
		t.Errorf("open sockets = %d, %v; want Admin's two", open, err)
	}
	s.Kill()
	must.OK(t, s.Start(ctx))
	_, before, err := s.Connections(ctx)
	must.OK(t, err)
	uri := s.URI("a:b", "p@ss", "shop")
	must.OK(t, insert(uri))
	if _, after, err := s.Connections(ctx); err != nil || after < before+2 {
		t.Errorf("a client took the accepted sockets from %d to %d, %v", before, after, err)
	}
	must.OK(t, insert(uri+"?tls=true&tlsCAFile="+url.QueryEscape(ca.File)))
	must.OK(t, insert(strings.Replace(uri, s.Addr, url.QueryEscape(s.Socket), 1)))
	if insert(s.URI("", "", "shop")) == nil {
		t.Error("a client wrote without logging in")
	}
	must.OK(t, s.run(ctx, bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}}).Err())
}

func TestReplicaSetElectsAnotherPrimary(t *testing.T) {
	rs, ctx := Start(t, ReplicaSetConfig{}), t.Context()
	must.OK(t, rs.CreateUser(ctx, "app", "pw", "shop"))
	old, err := rs.Primary(ctx)
	must.OK(t, err)
	old.Kill()
	next, err := rs.Primary(ctx)
	must.OK(t, err)
	if next == old {
		t.Fatal("the killed member is still primary")
	}
	_, err = connectMongo(t, rs.URI("app", "pw", "shop")).Database("shop").Collection("c").InsertOne(ctx, bson.M{})
	must.OK(t, err)
	must.OK(t, old.Start(ctx))
}

func TestMongosRoutesWrites(t *testing.T) {
	s, ctx := Start(t, MongosConfig{}), t.Context()
	must.OK(t, s.run(ctx, bson.D{{Key: "isdbgrid", Value: 1}}).Err())
	must.OK(t, s.CreateUser(ctx, "app", "pw", "shop"))
	_, err := connectMongo(t, s.URI("app", "pw", "shop")).Database("shop").Collection("c").InsertOne(ctx, bson.M{})
	must.OK(t, err)
}

func TestEtcdKeepsItsDataAcrossRestarts(t *testing.T) {
	s := Start(t, EtcdConfig{})
	call := func(method, body string) string {
		resp, err := http.Post("http://"+s.Addr+"/v3/kv/"+method, "application/json", strings.NewReader(body))
		must.OK(t, err)
		defer http.DefaultClient.CloseIdleConnections()
		defer func() { _ = resp.Body.Close() }()
		text, err := io.ReadAll(resp.Body)
		must.OK(t, err)
		return string(text)
	}
	call("put", `{"key": "a2V5", "value": "a2VwdA=="}`)
	for _, end := range []func(){s.Kill, s.Stop} {
		end()
		must.OK(t, s.Start(t.Context()))
		if got := call("range", `{"key": "a2V5"}`); !strings.Contains(got, "a2VwdA==") {
			t.Errorf("after a restart: %s", got)
		}
	}
}

func TestPostgresRestartsCleanly(t *testing.T) {
	s := Start(t, PostgresConfig{})
	s.Stop()
	if !strings.Contains(s.Log(), "database system is shut down") {
		t.Errorf("no clean shutdown:\n%s", s.Log())
	}
	must.OK(t, s.Start(t.Context()))
	if isFree(s.port) {
		t.Errorf("nothing listens on %s", s.Addr)
	}
}

func TestPrometheusScrapesAndEvaluatesRules(t *testing.T) {
	t.Parallel()
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "answer{kind=\"half\"} 21\n")
	}))
	defer target.Close()
	rules := filepath.Join(t.TempDir(), "rules.yml")
	must.OK(t, os.WriteFile(rules, []byte("groups: [{name: g, rules: [{record: doubled, expr: 2 * answer}]}]"), 0o600))
	s := Start(t, PrometheusConfig{Targets: []string{target.Listener.Addr().String()}, RuleFiles: []string{rules}})
	Eventually(t, "the recorded series", func() bool {
		got, err := s.Query(t.Context(), "doubled")
		must.OK(t, err)
		return len(got) == 1 && got[0].Value == 42 && got[0].Labels["kind"] == "half"
	})
	if _, err := s.Query(t.Context(), "sum("); err == nil {
		t.Error("a malformed query succeeded")
	}
}
