package compat

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/compat/internal/browser"
	"github.com/pconn/pconn/internal/testing/fakefleet"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/status"
)

func TestBrowserTypoChangesNothing(t *testing.T) {
	s := newSite(t)
	s.addTenants(4)
	must.OK(t, s.reg.SetClass("batch", pool.Class{Max: 4, Priority: -1}))
	s.open(browser.Phone)
	before := s.reg.Info()

	for _, typo := range []struct{ action, field, text, says string }{
		{"Pause", "server", "db2:3360", "No pool of this process uses the server “db2:3360”. The servers in use are db1:3306, db2:3306."},
		{"Block", "server", "db2:3360", "No pool has those names"},
		{"Set", "name", "bacth", "No class has the name “bacth” in this process, only batch, default."},
	} {
		s.openForm(typo.action)
		s.fill(typo.field, typo.text)
		s.Press("Enter")
		s.AwaitText("#question", typo.says)
		s.Click(browser.Find("#deliberate input", ""))
		s.Await(string(readyToConfirm))
		s.Click(browser.Find("#deliberate input", ""))
		s.Click(browser.Find("#confirm", ""))
		s.want("Confirm does nothing without the tick", `document.querySelector("dialog").open`)
		s.Press("Escape")
	}

	s.Click(buttonIn("#budgets", "db2:3306", "Change budget"))
	s.AwaitText("#form small", "Now 10000.")
	s.want("the servers are offered", string(control("server"))+`.list.options[1].value === "db2:3306"`)
	s.fill("limit", "6o")
	s.Press("Enter")
	s.AwaitText("#mistake", "Limit cannot be “6o”")
	s.Press("Escape")

	s.Click(buttonIn("#classes", "batch", "Change"))
	s.Await(string(control("priority")) + `.value === "-1"`)
	s.fill("max", "four")
	s.Press("Enter")
	s.AwaitText("#mistake", "Max cannot be “four”")
	if now := s.reg.Info(); !reflect.DeepEqual(now, before) {
		t.Errorf("the registry has changed to %+v", now)
	}

	s.fill("max", " ６ ")
	s.Press("Enter")
	s.confirm("Max from 4 to 6, Reserved 0, Priority -1")
	s.awaitResult("done", "Changed the class “batch”")
	if got := s.reg.Info().Classes[1].Class; got != (pool.Class{Max: 6, Priority: -1}) {
		t.Errorf("the class is %+v", got)
	}

	s.openForm("Block")
	s.fill("tenant", "coming soon")
	s.Press("Enter")
	s.Click(browser.Find("#deliberate input", ""))
	s.confirm("Block tenant “coming soon”")
	s.awaitResult("warning", "Blocked tenant “coming soon”")
}

func TestBrowserFindsTheCulpritCapsItAndSeesTheOthersRecover(t *testing.T) {
	const culprit = `"'\><marquee>`
	s := newSite(t)
	release := s.fillBudget("db:1", culprit, 8)
	s.open(browser.Desktop)
	label := "Cap " + culprit + " at 4"
	s.AwaitText(".advice", "Limit the largest holder with “"+label+"”")
	s.Click(buttonIn("#problems", "is full", label))
	s.confirm("Cap server “db:1”, tenant “" + culprit + "” at 4 sockets")
	s.awaitResult("done", "Capped")
	s.AwaitText(".advice", "capped at 4 already")

	release()
	server.Eventually(t, "the victim is served", func() bool { return s.reg.Info().Waiting == 0 })
	s.AwaitText(".calm", "No caller waits")
	s.AwaitText(".card[data-gone]", "The budget of db:1 is full")
	// Once the reader has let go of it, and a minute has passed, the past problem makes way.
	// The page may be scrolled a little, since it keeps a button under the pointer when a text grows.
	s.Aim(browser.Find("h1", ""))
	browser.Eval[struct{}](s.Page, `document.body.style.minHeight = "200vh"; scrollTo(0, 20); document.activeElement.blur(); Date.now = (real => () => real() + 60000)(Date.now)`)
	s.Await(`!document.querySelector("#problems .card")`)

	s.Click(buttonIn("#rules", "capped", "Change"))
	s.Await(string(control("limit")) + `.value === "4"`)
	s.Type("2")
	s.Press("Enter")
	s.confirm("Lower the cap on server “db:1”, tenant “" + culprit + "” from 4 to 2 sockets")
	s.awaitResult("done", "Lowered")
	s.wantCaps(fmt.Sprintf(`[server "db:1", tenant %q at 2]`, culprit))

	s.Click(buttonIn("#tenants", "victim", "Act"))
	s.choose("verb", "Off")
	s.Click(browser.Find("#review", ""))
	s.AwaitText("#question", "It comes back with its next request, unless you Block it.")
}

func TestBrowserSaysThatAPauseIsNotDone(t *testing.T) {
	s := newSite(t)
	s.borrow(2, "db:1", "acme")
	s.open(browser.Desktop)
	answer := make(chan struct{})
	s.Click(buttonIn("#budgets", "db:1", "Pause"))
	s.Await(string(readyToConfirm))
	s.Click(browser.Find("#back", "Edit"))
	s.fill("wait_seconds", "1")
	s.Press("Enter")
	s.Await(string(readyToConfirm))

	page := s.adminPage()
	s.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			select {
			case <-answer:
			case <-t.Context().Done():
			}
		}
		page.ServeHTTP(w, r)
	}))
	s.confirm("Pause “db:1”")
	s.awaitResult("pending", "Not done yet")
	close(answer)
	s.awaitResult("failed", "“db:1” is paused, but after 1s it still has 2 sockets open. Do not restart it yet.")

	s.Click(buttonIn("#problems", "is paused", "Resume"))
	s.confirm("Resume the paused server “db:1”")
	s.awaitResult("done", "Resumed")
	if s.reg.Info().Servers[0].Paused {
		t.Error("the server is still paused")
	}
}

func TestBrowserTellsAnOperatorWhoIsRefused(t *testing.T) {
	s := newSite(t)
	s.borrow(1, "db:1", "acme")
	s.open(browser.Desktop)
	for _, refusal := range []struct {
		by   http.HandlerFunc
		says string
	}{
		{status.NewAdminHandler(s.reg, func(*http.Request) (string, bool) { return "", false }).ServeHTTP, "nothing was changed; log in as an operator"},
		{func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<h1>No</h1>", http.StatusUnauthorized) }, "refused (HTTP 401), so nothing was changed"},
		{func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "late", http.StatusGatewayTimeout) }, "may or may not have taken effect"},
	} {
		s.serve(s.adminPage())
		s.openForm("Block")
		s.fill("tenant", "acme")
		s.Press("Enter")
		s.Await(string(readyToConfirm))
		s.serve(refusal.by)
		s.confirm("Block")
		s.awaitResult("failed", refusal.says)
	}
	if blocks := s.reg.Info().Blocks; blocks != nil {
		t.Errorf("the blocks are %v", blocks)
	}
}

func TestBrowserActsOnTheWholeFleetByDefault(t *testing.T) {
	s := newSite(t)
	other := newRegistry(t)
	fleet := fakefleet.Join(t, s.reg, other)
	s.borrow(1, "db1:3306", "acme")
	s.borrow(2, "db2:3306", "acme")
	t.Cleanup(must.Get(s.reg.Hold(t.Context(), pool.Match{Tenant: "moving"}))(t))
	s.open(browser.Phone)
	s.AwaitText("#tenants tr", "db1:3306, db2:3306")
	s.AwaitText("#rules tr", "on hold")
	s.AwaitText("#budgets tr", "headroom 500 sockets")

	s.Click(buttonIn("#tenants", "acme", "Act"))
	s.Type("4")
	s.Press("Enter")
	s.confirm("in all processes, for 1h?")
	s.awaitResult("done", "in 2 processes, for 1h")
	s.AwaitText("#fleet tr", "on-call")
	if rule := fleet.Rules()[0]; time.Until(rule.Expires).Round(time.Hour) != time.Hour || len(other.Info().Caps) != 1 {
		t.Errorf("the rule is %+v, and the other process has the caps %v", rule, other.Info().Caps)
	}

	fleet.AddLaggard("web-7")
	s.AwaitText("#lag", "web-7 lags")
	s.Click(buttonIn("#fleet", "acme", "Lift"))
	s.confirm("Lift the fleet's rule on tenant “acme” (capped at 4 sockets)")
	s.awaitResult("failed", "web-7 has not answered")
	s.wantCaps("[]")

	fleet.LoseEtcd()
	s.AwaitText("#lag", "etcd did not answer")
	s.Click(buttonIn("#tenants", "acme", "Act"))
	s.choose("fleet", "This")
	s.fill("limit", "3")
	s.Press("Enter")
	s.confirm("in this process alone")
	s.awaitResult("done", "Capped")
	s.wantCaps(`[tenant "acme" at 3]`)
}

func TestBrowserActsThroughAProxyThatRewritesHost(t *testing.T) {
	s := newSite(t)
	s.borrow(1, "db:1", "acme")
	backend := must.Get(url.Parse(strings.TrimSuffix(s.listen(), "/debug/pconn")))(t)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(backend) }})
	t.Cleanup(proxy.Close)
	origin := strings.Replace(proxy.URL, "127.0.0.1", browser.Alias, 1)
	s.Page = browser.Open(t, browser.Desktop, origin+"/debug/pconn")

	s.Click(buttonIn("#tenants", "acme", "Act"))
	s.Type("2")
	s.Press("Enter")
	s.AwaitText("#mistake", "status.Config.TrustedOrigins")

	s.serve(must.Get(status.New(s.reg, status.Config{Authorize: onCall, TrustedOrigins: []string{origin}}))(t))
	s.Press("Enter")
	s.confirm("Cap tenant “acme”")
	s.awaitResult("done", "Capped")
	s.wantCaps(`[tenant "acme" at 2]`)
}
