package compat

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/compat/internal/browser"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/status"
)

// slowNetwork is the delay of each request, in the tests that have one.
const slowNetwork = 700 * time.Millisecond

type paperConnector struct{}

func (paperConnector) Dial(context.Context) (*int, error) { return new(int), nil }
func (paperConnector) Ping(context.Context, *int) error   { return nil }
func (paperConnector) Close(*int) error                   { return nil }

// site is a process with a status page, and an operator's browser.
type site struct {
	*browser.Page // once it is open
	t             *testing.T
	reg           *pool.Registry
	delay         time.Duration
	handler       atomic.Pointer[http.Handler]
}

func newRegistry(t *testing.T) *pool.Registry {
	return testreg.New(t, pool.Config{MaxConns: 20000, MaxConnsPerServer: 10000})
}

func onCall(*http.Request) (string, bool) { return "on-call", true }

// newSite lets the test run beside others, since it mostly waits for the page's timers.
func newSite(t *testing.T) *site {
	server.Program(t, "chromium")
	t.Parallel()
	s := &site{t: t, reg: newRegistry(t)}
	s.serve(s.adminPage())
	return s
}

func (s *site) adminPage() http.Handler { return status.NewAdminHandler(s.reg, onCall) }

// serve changes what answers from now on.
func (s *site) serve(h http.Handler) { s.handler.Store(&h) }

// listen returns the page's address. A request for anything else fails the test.
func (s *site) listen() string {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/debug/pconn" {
			s.t.Errorf("the page loads %s", r.URL)
		}
		time.Sleep(s.delay)
		(*s.handler.Load()).ServeHTTP(w, r)
	}))
	s.t.Cleanup(web.Close)
	return web.URL + "/debug/pconn"
}

func (s *site) open(screen browser.Screen) { s.Page = browser.Open(s.t, screen, s.listen()) }

func (s *site) poolOf(server, tenant string) *pool.Pool[*int] {
	key := keyhash.Key{Driver: "paper", Hosts: []string{server}, User: "app", Tenant: tenant}
	return must.Get(pool.For[*int](key, paperConnector{}, pool.Options{Registry: s.reg, WaitTimeout: pool.Never}))(s.t)
}

// borrow takes n connections, until release is called or the test ends.
func (s *site) borrow(n int, server, tenant string) (release func()) {
	var leases []pool.Lease[*int]
	for range n {
		leases = append(leases, must.Get(s.poolOf(server, tenant).Acquire(s.t.Context()))(s.t))
	}
	release = func() {
		for _, lease := range leases {
			lease.Release()
		}
	}
	context.AfterFunc(s.t.Context(), release)
	return release
}

// queue adds a caller who has to wait, and keeps what it gets until the test ends.
func (s *site) queue(serverName, tenant string) {
	p, waiting := s.poolOf(serverName, tenant), s.reg.Info().Waiting
	go func() {
		if lease, err := p.Acquire(s.t.Context()); err == nil {
			context.AfterFunc(s.t.Context(), lease.Release)
		}
	}()
	server.Eventually(s.t, "the caller waits", func() bool { return s.reg.Info().Waiting > waiting })
}

// addTenants gives that many tenants an idle connection, on two servers in turn.
func (s *site) addTenants(n int) {
	for i := range n {
		s.borrow(1, fmt.Sprintf("db%d:3306", 1+i%2), fmt.Sprintf("t%03d", i))()
	}
}

// fillBudget has a tenant take all that it may of a server, while another waits.
func (s *site) fillBudget(server, hog string, sockets int) (release func()) {
	must.OK(s.t, s.reg.SetHeadroom(pool.NoHeadroom))
	must.OK(s.t, s.reg.SetServerLimit(server, sockets))
	release = s.borrow(sockets, server, hog)
	s.queue(server, "victim")
	return release
}

// buttonIn names a button in the first row of a section that shows the text.
func buttonIn(section, text, label string) browser.Element {
	row := browser.Find(section+" tr, "+section+" .card", text)
	return browser.Element(fmt.Sprintf(`[...%s?.querySelectorAll("button") ?? []].find(b => b.innerText === %q)`, row, label))
}

func control(name string) browser.Element {
	return browser.Element(fmt.Sprintf(`document.querySelector("#form [name=%s]")`, name))
}

// fill types over a field's value.
func (s *site) fill(name, text string) {
	s.t.Helper()
	browser.Eval[struct{}](s.Page, fmt.Sprintf(`%[1]s.focus(); %[1]s.select()`, control(name)))
	s.Type(text)
}

// choose picks an option by typing the start of its label.
func (s *site) choose(name, label string) {
	s.t.Helper()
	browser.Eval[struct{}](s.Page, string(control(name))+".focus()")
	s.Type(label)
	s.Await(fmt.Sprintf(`%s.selectedOptions[0].text.startsWith(%q)`, control(name), label))
}

// openForm opens the empty form, for the action whose label starts so.
func (s *site) openForm(label string) {
	s.t.Helper()
	s.Click(browser.Find("header button", "Act"))
	browser.Eval[struct{}](s.Page, string(control("verb"))+".blur()") // This ends the list's memory of what was typed.
	s.choose("verb", label)
}

var readyToConfirm = browser.Find("#confirm:not([aria-disabled])", "Confirm")

// confirm answers the question, which must have the text, with the mouse.
func (s *site) confirm(question string) {
	s.t.Helper()
	s.AwaitText("#question", question)
	s.Click(readyToConfirm)
}

func (s *site) awaitResult(tone, text string) {
	s.t.Helper()
	s.AwaitText("#results [data-tone="+tone+"]", text)
}

// tabTo presses Tab until the element has the focus.
func (s *site) tabTo(e browser.Element) {
	s.t.Helper()
	const most = 12
	for range most {
		s.Press("Tab")
		if s.holds("document.activeElement === " + string(e)) {
			return
		}
	}
	s.t.Fatalf("%d presses of Tab do not reach %s", most, e)
}

func (s *site) holds(condition string) bool {
	s.t.Helper()
	return browser.Eval[bool](s.Page, "Boolean("+condition+")")
}

func (s *site) want(what, condition string) {
	s.t.Helper()
	if !s.holds(condition) {
		s.t.Errorf("expected that %s: %s", what, condition)
	}
}

func (s *site) wantCaps(want string) {
	s.t.Helper()
	var caps []string
	for _, c := range s.reg.Info().Caps {
		caps = append(caps, fmt.Sprint(c.Match, " at ", c.Limit))
	}
	if got := fmt.Sprint(caps); got != want {
		s.t.Errorf("the caps are %s, want %s", got, want)
	}
}
