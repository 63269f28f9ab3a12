package compat

import (
	"bytes"
	"context"
	"fmt"
	"image/color"
	"image/png"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/status"
)

// browse opens h in Chromium, lets five seconds pass on the page's own clock, and
// returns the DOM. A request for anything but the page fails the test.
func browse(t *testing.T, h http.Handler, flags ...string) string {
	t.Helper()
	chromium := server.Program(t, "chromium")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/debug/pconn" {
			t.Errorf("the page loads %s", r.URL)
		}
		h.ServeHTTP(w, r)
	}))
	defer server.Close()

	// Not t.TempDir, whose removal fails the test if a helper of Chromium still writes.
	profile, err := os.MkdirTemp("", "pconn-chromium-")
	must.OK(t, err)
	defer func() { _ = os.RemoveAll(profile) }()
	flags = append(flags, "--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--user-data-dir="+profile,
		"--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--enable-logging=stderr", "--window-size=1200,800", "--virtual-time-budget=5000", "--dump-dom")
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium does not start as root without it.
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var log strings.Builder
	cmd := exec.CommandContext(ctx, chromium, append(flags, server.URL+"/debug/pconn")...)
	cmd.Stderr, cmd.WaitDelay = &log, time.Minute
	dom, err := cmd.Output()
	if err != nil {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	// Script errors show here, and whatever the page's policy had to block.
	for line := range strings.Lines(log.String()) {
		if strings.Contains(line, ":CONSOLE") {
			t.Error(line)
		}
	}
	return string(dom)
}

type paperConnector struct{}

func (paperConnector) Dial(context.Context) (*int, error) { return new(int), nil }
func (paperConnector) Ping(context.Context, *int) error   { return nil }
func (paperConnector) Close(*int) error                   { return nil }

// browsedRegistry returns a registry, and a way to borrow from it until the test ends.
func browsedRegistry(t *testing.T) (*pool.Registry, func(server, user string) pool.Lease[*int]) {
	reg := testreg.New(t, pool.Config{MaxConns: 20000, MaxConnsPerServer: 10000})
	return reg, func(server, user string) pool.Lease[*int] {
		key := keyhash.Key{Driver: "paper", Hosts: []string{server}, User: user}
		p, err := pool.For[*int](key, paperConnector{}, pool.Options{Registry: reg, WaitTimeout: pool.Never})
		if err != nil {
			t.Error(err)
			return pool.Lease[*int]{}
		}
		lease, err := p.Acquire(t.Context())
		if err == nil {
			context.AfterFunc(t.Context(), lease.Release)
		} else if t.Context().Err() == nil {
			t.Error(err)
		}
		return lease
	}
}

func wantInDOM(t *testing.T, dom string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(dom, text) {
			t.Errorf("the page lacks %q:\n%.6000s", text, dom[max(0, strings.Index(dom, "<body")):])
		}
	}
}

func TestBrowserShowsAFullBudgetAmongFiveThousandPools(t *testing.T) {
	reg, borrow := browsedRegistry(t)
	for i := range 5000 {
		borrow("calm:1", fmt.Sprint("tenant", i)).Release()
	}
	must.OK(t, reg.SetServerLimit("full:1", 4))
	for range 4 {
		borrow("full:1", "<img src=x>")
	}
	go borrow("full:1", "victim")
	server.Eventually(t, "a caller waits", func() bool { return reg.Info().Waiting == 1 })

	file := filepath.Join(t.TempDir(), "status.png")
	wantInDOM(t, browse(t, status.NewHandler(reg), "--screenshot="+file),
		"The budget of full:1 is full: 4 of 4 sockets", "<b>paper &lt;img src=x&gt;@full:1</b>: 4 sockets", "MaxConnsPerServer", "of 5002")

	data, err := os.ReadFile(file)
	must.OK(t, err)
	screen, err := png.Decode(bytes.NewReader(data))
	must.OK(t, err)
	longest := 0
	for y := range screen.Bounds().Dy() {
		for x, run := 0, 0; x < screen.Bounds().Dx(); x++ {
			if c := color.RGBAModel.Convert(screen.At(x, y)).(color.RGBA); int(c.R) < int(max(c.G, c.B))+100 {
				run = 0
				continue
			}
			run++
			longest = max(longest, run)
		}
	}
	if longest < 250 {
		t.Errorf("the first screen has no full red bar: the longest is %d pixels", longest)
	}
}

func TestBrowserRefreshesThePage(t *testing.T) {
	const fresh, stale = `role="alert" hidden="">`, `role="alert">`
	for _, tc := range []struct {
		name  string
		fails func(request int32) bool
		want  []string
	}{
		{"while the process answers", func(int32) bool { return false }, []string{fresh, "request3@db:1"}},
		{"and says when it does not", func(n int32) bool { return n > 1 }, []string{stale, "request1@db:1"}},
		{"and again once it is back", func(n int32) bool { return n == 2 }, []string{fresh, "request3@db:1"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			reg, borrow := browsedRegistry(t)
			var requests atomic.Int32
			wantInDOM(t, browse(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				n := requests.Add(1)
				if tc.fails(n) {
					http.Error(w, "restarting", http.StatusBadGateway)
					return
				}
				borrow("db:1", fmt.Sprint("request", n))
				status.NewHandler(reg).ServeHTTP(w, r)
			})), tc.want...)
		})
	}
}

// onCall is what an operator does, as a script: it presses the first holder's button,
// waits until the test has seen the others served, and then caps the culprit further by the form.
const onCall = `<script nonce="%s">(async () => {
  const until = async selector => { while (!document.querySelector(selector)) await new Promise(r => setTimeout(r, 50)) };
  const note = text => document.body.append(Object.assign(document.createElement("p"), {textContent: text}));
  window.confirm = question => { note("asked: " + question); return true };
  const culprit = document.querySelector("main .card dd div");
  note("culprit: " + culprit.querySelector("b").textContent);
  culprit.querySelector("button").click();
  await until("#rules");
  note("answer: " + document.getElementById("result").textContent);
  await fetch("?await=others");
  document.querySelector("#pools button[data-args*=marquee]").click();
  document.activeElement.value = 2;
  document.querySelector("#keys button[value=cap]").click();
})()</script></body>`

func TestBrowserFindsTheCulpritCapsItAndSeesTheOthersRecover(t *testing.T) {
	const culprit = `"'><marquee>`
	server.Program(t, "chromium")
	reg, borrow := browsedRegistry(t)
	must.OK(t, reg.SetServerLimit("db:1", 8))
	var leases []pool.Lease[*int]
	for range 8 {
		leases = append(leases, borrow("db:1", culprit))
	}
	var victims sync.WaitGroup
	for i := range 3 {
		victims.Go(func() { borrow("db:1", fmt.Sprint("victim", i)) })
	}
	server.Eventually(t, "the others wait", func() bool { return reg.Info().Waiting == 3 })

	page := status.NewAdminHandler(reg, func(*http.Request) (string, bool) { return "on-call", true })
	var opened atomic.Bool
	dom := browse(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Query().Has("await"):
			for _, lease := range leases {
				lease.Release()
			}
			for range 8 { // It asks for as many again.
				go borrow("db:1", culprit)
			}
			victims.Wait()
			if err := server.Poll(r.Context(), func(context.Context) error {
				if info := reg.Info(); info.Waiting != 4 || info.Sockets != 7 {
					return fmt.Errorf("%d wait, and %d sockets are open", info.Waiting, info.Sockets)
				}
				return nil
			}); err != nil {
				t.Errorf("the cap does not hold: %v", err)
			}
		case opened.Swap(true):
			page.ServeHTTP(w, r)
		default:
			first := httptest.NewRecorder()
			page.ServeHTTP(first, r)
			maps.Copy(w.Header(), first.Header())
			nonce := regexp.MustCompile(`nonce="(\w+)"`).FindStringSubmatch(first.Body.String())[1]
			_, _ = io.WriteString(w, strings.Replace(first.Body.String(), "</body>", fmt.Sprintf(onCall, nonce), 1))
		}
	}))
	wantInDOM(t, dom, `culprit: paper "'&gt;&lt;marquee&gt;@db:1`, "limit=4? That holds for every database.",
		"answer: Capped at 4 sockets", "capped: 4 of 2 sockets", "Callers of db:1 wait at a cap")
	if strings.Contains(dom, "The budget of db:1 is full") {
		t.Error("the page still finds the budget full")
	}
	if caps := reg.Info().Caps; len(caps) != 1 || caps[0].Match != (pool.Match{Server: "db:1", User: culprit}) {
		t.Errorf("the caps are %v", caps)
	}
}
