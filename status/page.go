package status

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"time"
)

// How much a page lists, unless it is asked for all.
const (
	maxProblems = 5
	maxServers  = 12
	maxTenants  = 20
	maxPools    = 100
	maxRules    = 20
)

var (
	//go:embed web
	web embed.FS

	templates = template.Must(template.New("").Funcs(template.FuncMap{
		"duration": duration,
		"count":    count,
		"join":     strings.Join,
		"style":    inline[template.CSS],
		"script":   inline[template.JS],
	}).ParseFS(web, "web/*.html"))
)

// inline returns one of the page's own files, which the page carries so that it loads nothing else.
func inline[T template.CSS | template.JS](name string) (T, error) {
	text, err := web.ReadFile("web/" + name)
	return T(text), err
}

type page struct {
	view
	Nonce, Run, Time string

	Problems   list[problem]
	Process    bar
	Servers    list[bar]
	Fleet      *fleetReport // or nil
	FleetRules list[fleetRule]
	Rules      list[ruleRow]
	Classes    []classRow
	HostLists  list[hostList]
	Tenants    list[tenantRow]
	HasTenants bool   // whatever the filter says
	TenantSpan string // the time that their figures cover
	Pools      list[poolRow]
}

// newPage puts what needs attention first, so that the top of the page is enough
// however many pools there are.
func newPage(r report, v view) page {
	trouble := map[string]bool{}
	for _, p := range r.Problems {
		trouble[p.Server] = trouble[p.Server] || !p.isOwnLimit()
	}
	pools := filtered(v, r.Pools, poolRow.searchText)
	slices.SortStableFunc(pools, busierPoolFirst)
	tenants := filtered(v, r.Tenants, func(t tenantRow) string { return t.Tenant + " " + strings.Join(t.Servers, " ") })
	slices.SortStableFunc(tenants, busierTenantFirst)
	rules := filtered(v, r.ownRules(), func(r ruleRow) string { return r.Target })

	p := page{
		view: v, Nonce: rand.Text(), Run: r.run, Time: time.Now().Format("15:04:05 MST"),
		Problems:   cut(v, r.Problems, maxProblems, problem.Key),
		Process:    newBar(serverRow{Server: "Whole process", budget: r.Process, pools: r.Pools}, trouble[""]),
		Servers:    cut(v, serverBars(r, v, trouble), maxServers, bar.Key),
		Fleet:      r.Fleet,
		Rules:      cut(v, rules, maxRules, func(r ruleRow) string { return r.Key }),
		Classes:    filtered(v, r.Classes, func(c classRow) string { return c.Name }),
		HostLists:  cut(v, filtered(v, r.HostLists, func(h hostList) string { return h.Name }), maxServers, hostList.Key),
		Tenants:    cut(v, tenants, maxTenants, tenantRow.Key),
		HasTenants: len(r.Tenants) > 0,
		Pools:      cut(v, pools, maxPools, poolRow.Key),
	}
	p.Process.isProcess = true
	if p.HasTenants {
		p.TenantSpan = spanInWords(r.Tenants[0].LastMinute.Seconds)
	}
	if r.Fleet != nil {
		newestFirst := filtered(v, r.Fleet.Rules, fleetRule.Target)
		slices.Reverse(newestFirst)
		p.FleetRules = cut(v, newestFirst, maxRules, fleetRule.Key)
	}
	return p
}

func serverBars(r report, v view, trouble map[string]bool) (bars []bar) {
	for _, s := range r.Servers {
		if v.matches(s.Server) || slices.ContainsFunc(s.pools, func(p poolRow) bool { return v.matches(p.searchText()) }) {
			bars = append(bars, newBar(s, trouble[s.Server]))
		}
	}
	slices.SortStableFunc(bars, func(a, b bar) int {
		return cmp.Or(trueFirst(a.Trouble, b.Trouble), cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(b.Sockets, a.Sockets))
	})
	return bars
}

func busierPoolFirst(a, b poolRow) int {
	return cmp.Or(cmp.Compare(b.InUse+b.Waiting, a.InUse+a.Waiting), trueFirst(a.LastError != "", b.LastError != ""), cmp.Compare(b.Sockets, a.Sockets))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func spanInWords(seconds float64) string {
	if span := fromSeconds(seconds); span < oldestSample-sampleEvery {
		return wholeSeconds(span)
	}
	return "minute"
}

// ButtonAdvice is the advice for a reader who may act.
func (p problem) ButtonAdvice() string { return strings.Join(p.remedy.forOperator, " ") }

// Buttons are those that the advice names.
func (p problem) Buttons() []button { return p.remedy.buttons }

// InClass is what the pool has lent to the classes that are full.
func (p poolRow) InClass() int { return p.inClass }

func writePage(w http.ResponseWriter, name string, p page) {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, name, p); err != nil {
		http.Error(w, "pconn: cannot draw the status page: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if p.Admin { // Inside another site's frame, its buttons could be pressed by a trick.
		w.Header().Set("X-Frame-Options", "DENY")
	}
	w.Header().Set("Content-Security-Policy", fmt.Sprintf(
		"default-src 'none'; script-src 'nonce-%[1]s'; style-src 'nonce-%[1]s'; connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'", p.Nonce))
	_, _ = w.Write(bytes.ToValidUTF8(text.Bytes(), []byte("\uFFFD"))) // Fails only if the client has gone.
}
