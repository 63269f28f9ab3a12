package status

import (
	"encoding/json"
	"flag"
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/inspect"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

var update = flag.Bool("update", false, "record the JSON in testdata/api.json")

func showing(info pool.Info) *handler { return showingAll(snapshot{info: info}) }

func showingAll(s snapshot) *handler { return &handler{look: func() snapshot { return s }} }

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

var everything = pool.Info{
	Sockets: 26, Limit: pool.Unlimited, Waiting: 7,
	Servers: []pool.ServerInfo{
		{Server: "db:3306", Sockets: 20, Limit: 100, Waiting: 7, Share: &pool.ShareInfo{Sockets: 20, Demand: 27}},
		{Server: "docs:27017", Sockets: 6, Limit: 500, Backoff: 750 * time.Millisecond, LastError: "connection refused"},
	},
	Pools: []pool.PoolInfo{
		{Driver: "mongodb", Server: "docs:27017", User: "app", InPool: 2, Dialing: 1, Sockets: 6, MaxOpen: pool.Unlimited,
			Backoff: 250 * time.Millisecond, LastError: "connection refused",
			SharedClient: &pool.SharedClientInfo{MaxOpen: 100, Databases: []pool.DatabaseUse{{Database: "acme", Holders: 2, Operations: 1}}}},
		{Driver: "mysql", Server: "db:3306", User: "app", Database: "shop", PersistID: "reports",
			InUse: 17, Closing: 3, Sockets: 20, Waiting: 7, Full: pool.LimitShare, MaxOpen: 32, OldestLease: 90500 * time.Millisecond},
	},
	Classes:  []pool.ClassInfo{{Name: "batch", Class: pool.Class{Max: 20, Priority: -1}, Use: []pool.ClassUse{{Server: "db:3306", Sockets: 17, Waiting: 7}}}},
	Caps:     []pool.CapInfo{{Match: pool.Match{Server: "db:3306", User: "app", Database: "shop", PersistID: "reports"}, Sockets: 20, Limit: 30}},
	Blocks:   []pool.Match{{Database: "gone"}},
	Clusters: []pool.ClusterInfo{{Name: "db:3306,db2:3306", Hosts: []pool.HostInfo{{Server: "db:3306", Role: "primary"}, {Server: "db2:3306", Role: "replica", Lag: 2 * time.Second}}}},
}

// everythingElse adds what the page reads beyond Info.
func everythingElse() snapshot {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	acme := fleetrule.Match{Tenant: "acme"}
	s := snapshot{
		info:   everything,
		facts:  inspect.Facts{Servers: map[string]inspect.Server{"db:3306": {Headroom: 1}}, Holds: []inspect.Hold{{Match: acme, Drained: true, OfFleet: true}}},
		recent: recentUse{time.Minute, map[inspect.TenantID]inspect.Use{{Server: "db:3306", Tenant: "acme"}: {Checkouts: 9, Failures: 1, HeldSeconds: 4, WaitedSeconds: 2}}},
		fleet: &fleetrule.State{
			Rules: []fleetrule.Rule{
				{ID: "1", Kind: fleetrule.Cap, Match: acme, Sockets: 4, By: "ann", At: at, Expires: at.Add(time.Hour)},
				{ID: "2", Kind: fleetrule.Class, Class: "batch", Reserved: 500, By: "bob", At: at, Problem: "it reserves too much"},
			},
			Processes: []fleetrule.Process{{Name: "web-1"}, {Name: "web-2", Lag: "it has not answered"}},
		},
	}
	s.info.Caps = append(slices.Clone(s.info.Caps), pool.CapInfo{Match: pool.Match(acme), Limit: 4, Fleet: true})
	return s
}

// Users' scripts depend on the record. A field may be added, but none changed.
func TestJSONIsAsRecorded(t *testing.T) {
	prose := regexp.MustCompile(`("summary"|"advice"): ".+"`)
	got := prose.ReplaceAllString(get(showingAll(everythingElse()), "/?format=json").Body.String(), `$1: "any text"`)
	const path = "testdata/api.json"
	if *update {
		must.OK(t, os.WriteFile(path, []byte(got), 0o644))
	}
	if got != string(must.Get(os.ReadFile(path))(t)) {
		t.Errorf("the JSON differs from %s; if you only added fields, run with -update:\n%s", path, got)
	}

	manual := string(must.Get(os.ReadFile("../docs/reference/status.md"))(t))
	for _, field := range regexp.MustCompile(`"(\w+)":`).FindAllStringSubmatch(got, -1) {
		if !strings.Contains(manual, "`"+field[1]+"`") {
			t.Errorf("the manual lacks the field %s", field[1])
		}
	}
	for name := range actions {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("the manual lacks the action %s", name)
		}
	}
	for _, k := range slices.Concat(slices.Collect(maps.Values(kindOf)), slices.Collect(maps.Keys(plainAdvice)), []kind{sharedClientFull, overloaded}) {
		if !strings.Contains(manual, "`"+string(k)+"`") {
			t.Errorf("the manual lacks the kind %s", k)
		}
	}
}

// textOf returns the words of a page's figures.
func textOf(h http.Handler) string {
	body := get(h, "/?format=figures").Body.String()
	return html.UnescapeString(strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(body, " ")), " "))
}

func TestPageShowsBudgetsAndPools(t *testing.T) {
	text := textOf(showingAll(everythingElse()))
	for _, want := range []string{
		"db:3306 fleet share 20, demand 27, own limit 100, out of touch headroom 1 socket 20 of 20 7 20 by mysql app@db:3306/shop (reports)",
		"docs:27017 dials back off for 750ms connection refused 6 of 500 0",
		"Whole process 26 of ∞ 7",
		"batch 20 0 -1 17 of db:3306, 7 waiting",
		"persist id “reports” capped: 20 of 30 sockets database “gone” blocked",
		"followed by 2 processes, with 1 lagging web-2 lags : it has not answered",
		"not in force here: it reserves too much bob",
		"tenant “acme” capped at 4 sockets ann",
		"acme db:3306 0 0 9 1 4s 2s",
		"db:3306 primary db2:3306 replica lag 2s",
		"mysql app@db:3306/shop (reports) 17 0 32 20 7 1m31s mongodb app@docs:27017 A shared client, used by acme (1 operation, 2 holders) connection refused 0 2 ∞ 6 0 250ms",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the page lacks %q:\n%s", want, text)
		}
	}
}

func TestABudgetDoesNotBlameASharedClientOnItsFirstHolder(t *testing.T) {
	text := textOf(showing(pool.Info{
		Servers: []pool.ServerInfo{{Server: "docs:27017", Sockets: 6, Limit: 10}},
		Pools: []pool.PoolInfo{{
			Driver: "mongodb", Server: "docs:27017", Database: "idle", InUse: 1, Sockets: 6,
			SharedClient: &pool.SharedClientInfo{Databases: []pool.DatabaseUse{{Database: "busy", Holders: 1, Operations: 6}}},
		}},
	}))
	if !strings.Contains(text, "6 by a shared client") {
		t.Errorf("the page says: %s", text)
	}
}

func TestRequests(t *testing.T) {
	const browser = "text/html,application/xhtml+xml,*/*;q=0.8"
	for _, tc := range []struct {
		method, target, accept string
		code                   int
		contentType            string
	}{
		{"GET", "/any/path", browser, 200, "text/html"},
		{"HEAD", "/", "", 200, "text/html"},
		{"GET", "/?q=%zz;&all", "*/*", 200, "text/html"},
		{"GET", "/?format=JSON", browser, 200, "application/json"},
		{"GET", "/", "application/json, text/plain, */*", 200, "application/json"},
		{"GET", "/?format=html", "application/json", 200, "text/html"},
		{"GET", "/?format=xml", "", 400, "text/plain"},
		{"POST", "/", "", 405, "text/plain"},
		{"DELETE", "/", "", 405, "text/plain"},
	} {
		r, w := httptest.NewRequest(tc.method, tc.target, nil), httptest.NewRecorder()
		r.Header.Set("Accept", tc.accept)
		NewHandler(nil).ServeHTTP(w, r)
		if got := w.Header().Get("Content-Type"); w.Code != tc.code || !strings.HasPrefix(got, tc.contentType) {
			t.Errorf("%v: got %d %s", tc, w.Code, got)
		}
	}
}

func TestImportingMountsNothing(t *testing.T) {
	for _, path := range []string{"/", "/status", "/debug/pconn", "/debug/vars"} {
		if w := get(http.DefaultServeMux, path); w.Code != http.StatusNotFound {
			t.Errorf("%s answers %d", path, w.Code)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	const name = "\"'><marquee>\xff&"
	info := pool.Info{
		Limit:   pool.Unlimited,
		Servers: []pool.ServerInfo{{Server: name, Sockets: 1, Limit: 1, Waiting: 1, LastError: name}},
		Pools: []pool.PoolInfo{{Driver: name, Server: name, User: name, Database: name, PersistID: name,
			InUse: 1, Sockets: 1, Waiting: 1, Full: pool.LimitMaxOpen, MaxOpen: 2, LastError: name}},
		Classes:  []pool.ClassInfo{{Name: name, Use: []pool.ClassUse{{Server: name, Sockets: 1}}}},
		Caps:     []pool.CapInfo{{Match: pool.Match{User: name}}},
		Blocks:   []pool.Match{{User: name}},
		Clusters: []pool.ClusterInfo{{Name: name, Hosts: []pool.HostInfo{{Server: name, Role: name}}}},
	}
	h := showingAll(snapshot{
		info:   info,
		facts:  inspect.Facts{Holds: []inspect.Hold{{Match: fleetrule.Match{Tenant: name}}}},
		recent: recentUse{use: map[inspect.TenantID]inspect.Use{{Server: name, Tenant: name}: {Checkouts: 1}}},
		fleet: &fleetrule.State{
			Rules:     []fleetrule.Rule{{ID: name, Kind: fleetrule.Class, Class: name, By: name, Problem: name}},
			Processes: []fleetrule.Process{{Name: name, Lag: name}},
		},
	})
	h.admin = &admin{authorize: anybody}
	for _, target := range []string{"/", "/?format=json", "/?q=" + url.QueryEscape(name)} {
		body := get(h, target).Body.String()
		if strings.Contains(body, "<marquee") || !strings.Contains(body, "marquee") || !utf8.ValidString(body) {
			t.Errorf("%s:\n%s", target, body)
		}
	}
}

// crowd has a pool on each of n servers, all of them full, and the worst is last.
func crowd(n int) (info pool.Info) {
	info.Limit = pool.Unlimited
	for i := range n {
		server := fmt.Sprintf("db%04d:1", i)
		info.Servers = append(info.Servers, pool.ServerInfo{Server: server, Sockets: 1, Limit: 1, Waiting: 1 + i})
		info.Pools = append(info.Pools, pool.PoolInfo{Server: server, User: fmt.Sprintf("User%04d", i), InUse: 1, Sockets: 1, MaxOpen: 2,
			Waiting: 1 + i, Full: pool.LimitServerBudget})
	}
	return info
}

func TestFiveThousandPools(t *testing.T) {
	h := showing(crowd(5000))
	for _, tc := range []struct {
		target, has string
		rows        int
	}{
		{"/", "User4999@db4999:1</td>", maxServers + maxPools},
		{"/?q=+user0007+DB0", "User0007@db0007:1</td>", 2},
		{"/?q=nobody", "No pool matches", 0},
		{"/?keep=" + poolRow{Server: "db0007:1", User: "User0007"}.Key(), "User0007@db0007:1</td>", maxServers + maxPools + 1},
		{"/?all&q=", "User0000@db0000:1</td>", 10000},
	} {
		body := get(h, tc.target).Body.String()
		if rows := strings.Count(body, "<tr data-key"); rows != tc.rows || !strings.Contains(body, tc.has) {
			t.Errorf("%s has %d rows, want %d, with %q", tc.target, rows, tc.rows, tc.has)
		}
	}
	if body := get(h, "/").Body.String(); len(body) > 80<<10 || !strings.Contains(body, "The first 5 of 5000 problems") {
		t.Errorf("the page has %d bytes, or does not say what it left out", len(body))
	}
	var r report
	if err := json.Unmarshal(get(h, "/?format=json").Body.Bytes(), &r); err != nil || len(r.Pools) != 5000 {
		t.Errorf("the JSON has %d pools: %v", len(r.Pools), err)
	}
}

func BenchmarkPage5000Pools(b *testing.B) {
	h := showing(crowd(5000))
	for b.Loop() {
		get(h, "/")
	}
}
