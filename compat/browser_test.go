package compat

import (
	"bytes"
	"fmt"
	"image/color"
	"image/png"
	"net/http"
	"slices"
	"testing"

	"github.com/pconn/pconn/compat/internal/browser"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/status"
)

func TestBrowserShowsAFullBudgetAmongFiveThousandPools(t *testing.T) {
	s := newSite(t)
	s.addTenants(5000)
	s.fillBudget("full:1", "<img src=x>", 4)
	s.serve(status.NewHandler(s.reg))
	s.open(browser.Desktop)
	s.AwaitText(".card", "The budget of full:1 is full: 4 of 4 sockets")
	s.AwaitText(".card", "app@full:1 of tenant <img src=x>: 4 sockets")
	s.AwaitText("#pools h2", "of 5002")

	screen := must.Get(png.Decode(bytes.NewReader(s.Screenshot())))(t)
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
	if longest < 180 {
		t.Errorf("the first screen has no full red bar: the longest is %d pixels", longest)
	}
}

func (s *site) tenantsInOrder() []string {
	return browser.Eval[[]string](s.Page, `[...document.querySelectorAll("#tenants .name")].map(cell => cell.innerText)`)
}

func TestBrowserClickLandsOnWhatWasAimedAtAcrossRefreshes(t *testing.T) {
	for name, screen := range map[string]browser.Screen{"desktop": browser.Desktop, "phone": browser.Phone} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.delay = slowNetwork
			s.addTenants(300)
			release := s.borrow(3, "db1:3306", "acme")
			s.open(screen)
			order := s.tenantsInOrder()
			button := buttonIn("#tenants", "acme", "Act")
			aimedAt := s.Aim(button)
			if !s.IsInView(browser.Find("#tenants .name", "acme")) {
				t.Error("the tenant's name is not in view with its button")
			}
			s.want("nothing scrolls sideways", fmt.Sprint("document.documentElement.scrollWidth <= ", screen.Width))

			// A problem, a server and a rule appear above, and acme drops out of the busiest pools.
			release()
			for i := range 120 {
				s.borrow(1, "db2:3306", fmt.Sprint("busy", i))
			}
			s.AwaitText("#pools h2", "of 421")
			s.fillBudget("db3:3306", "hog", 8)
			s.AwaitText(".card", "The budget of db3:3306 is full")
			s.AwaitText("#pools h2", "of 423")
			if now := s.tenantsInOrder(); !slices.Equal(now[:len(order)], order) {
				t.Errorf("the rows were %q, and are %q", order, now)
			}
			s.want("a row that is no longer among the busiest is kept up to date",
				string(browser.Find("#pools tr:not([data-gone])", "acme"))+`?.cells[1].textContent === "0"`)

			s.want("the page tells that the list of pools is behind",
				`getComputedStyle(document.querySelector("#pools h2"), "::after").content.includes("sort again")`)

			s.ClickAt(aimedAt, 1)
			s.want("the click has opened acme", string(control("tenant"))+`.value === "acme"`)
			s.Type("2")
			s.Press("Enter")
			s.confirm("Cap tenant “acme” at 2 sockets, from no cap, in this process alone, until it restarts? It reaches 1 pool.")
			s.awaitResult("done", "Capped tenant “acme” at 2 sockets, from no cap")
			s.wantCaps(`[tenant "acme" at 2]`)

			s.Click(browser.Find("#sort", ""))
			s.Await(`document.querySelector("#pools .name").innerText.includes("hog")`)
		})
	}
}

func TestBrowserDoubleClickUnblocksOne(t *testing.T) {
	s := newSite(t)
	for _, tenant := range []string{"a", "b", "c"} {
		must.OK(t, s.reg.Block(pool.Match{Tenant: tenant}))
	}
	s.open(browser.Desktop)
	unblock := s.Aim(buttonIn("#rules", "“b”", "Unblock"))
	s.ClickAt(unblock, 1)
	s.ClickAt(unblock, 2)
	s.AwaitText("#question", "Unblock tenant “b”")
	confirm := s.Aim(readyToConfirm)
	s.ClickAt(confirm, 2)
	s.want("the end of a double click confirms nothing", `document.querySelector("dialog").open`)
	s.ClickAt(confirm, 1)
	s.ClickAt(confirm, 2)
	s.awaitResult("done", "Unblocked tenant “b”")

	s.AwaitText("#rules tr[data-gone]", "“b”")
	s.ClickAt(unblock, 1)
	s.want("the row stays in the way of a later click", `!document.querySelector("dialog").open`)
	if blocks := fmt.Sprint(s.reg.Info().Blocks); blocks != `[tenant "a" tenant "c"]` {
		t.Errorf("the blocks are %s", blocks)
	}
}

func TestBrowserWorksWithTheKeyboardAlone(t *testing.T) {
	s := newSite(t)
	s.delay = slowNetwork
	s.addTenants(300)
	s.borrow(3, "db1:3306", "acme")
	s.open(browser.Desktop)
	s.tabTo(browser.Find("nav a", "Pools"))
	s.Press("Enter")
	button := buttonIn("#pools", "acme", "Act")
	s.tabTo(button)
	place := s.Middle(button)

	s.fillBudget("db3:3306", "hog", 8)
	s.AwaitText(".card", "The budget of db3:3306 is full")
	s.want("the focus has stayed", "document.activeElement === "+string(button))
	if now := s.Middle(button); now.Y < place.Y-1 || now.Y > place.Y+1 {
		t.Errorf("the button has moved from %v to %v", place, now)
	}

	s.Press("Enter")
	s.Type("2")
	s.Press("Enter")
	s.Await(string(readyToConfirm))
	s.Press("Enter") // One too many cancels.
	s.want("the focus is back", "document.activeElement === "+string(button))
	s.wantCaps("[]")

	s.Press("Enter")
	s.Type("2")
	s.Press("Enter")
	s.Await(string(readyToConfirm))
	s.tabTo(readyToConfirm)
	s.Press("Enter")
	s.awaitResult("done", "Capped")
	s.wantCaps(`[server "db1:3306", user "app", tenant "acme" at 2]`)
}

func TestBrowserFiltersAsOneTypes(t *testing.T) {
	s := newSite(t)
	s.delay = slowNetwork
	s.addTenants(300)
	s.fillBudget("db3:3306", "hog", 8)
	s.open(browser.Phone)
	s.tabTo(browser.Find("#filter", ""))
	s.Type(" T287")
	s.Await(`document.querySelectorAll("#tenants tr[data-key]").length === 1`)
	if !s.IsInView(browser.Find("#tenants .name", "t287")) || !s.IsInView(buttonIn("#tenants", "t287", "Act")) {
		t.Error("the match is not in view with its button")
	}
	s.want("the field keeps the focus", `document.activeElement.id === "filter"`)
	s.want("every field has a label", `[...document.querySelectorAll("input, select")].every(field => field.labels.length === 1)`)
}

func TestBrowserShowsThatFiguresAreStale(t *testing.T) {
	s := newSite(t)
	s.addTenants(300)
	s.borrow(1, "db1:3306", "acme")
	s.open(browser.Phone)
	s.Click(buttonIn("#pools", "acme", "Act"))
	s.Type("2")
	s.Press("Enter")
	s.confirm("Cap")
	s.awaitResult("done", "Capped")

	// The process hangs, far down the page, while text is selected and the pointer rests on a button.
	s.Aim(buttonIn("#pools", "acme", "Act"))
	browser.Eval[struct{}](s.Page, "getSelection().selectAllChildren("+string(browser.Find("#pools .name", "acme"))+")")
	s.serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	s.AwaitText("#stale", "No answer")
	if !s.IsInView(browser.Find("#state", "s old")) {
		t.Error("the figures' age is not in view")
	}
	s.want("the figures are grey", `getComputedStyle(document.querySelector("main")).filter.includes("grayscale")`)

	s.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "restarting", http.StatusBadGateway) }))
	s.AwaitText("#stale", "HTTP 502")

	s.serve(status.NewAdminHandler(newRegistry(t), onCall))
	s.awaitResult("warning", "The process has restarted")
	s.Await(`!document.body.classList.contains("stale")`)
	s.want("the success has gone with the process", `!document.querySelector("#results").innerText.includes("Capped")`)
	s.want("the selection has stayed", `getSelection().toString().includes("acme")`)
}
