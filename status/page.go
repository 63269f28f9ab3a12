package status

import (
	"bytes"
	"cmp"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// How much a page lists, unless it is asked for all.
const (
	maxProblems = 5
	maxServers  = 12
	maxPools    = 100
	maxRules    = 20
)

var (
	//go:embed page.html
	pageText string

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"duration": duration,
		"json": func(v any) (string, error) {
			text, err := json.Marshal(v)
			return string(text), err
		},
		"button": func(action string, args any, label string) button { return button{action, args, label} },
	}).Parse(pageText))
)

func duration(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	if d < 10*time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Second)
}

// button sends an action, with Args as its JSON.
type button struct {
	Action string
	Args   any
	Label  string
}

// SuggestedCap leaves a pool half of what it holds, and at least one connection.
func (p poolRow) SuggestedCap() capArgs { return capArgs{p.Match(), max(p.weight(), p.Sockets/2)} }

// Only names the server in an action.
func (s serverRow) Only() oneServer { return oneServer{s.Server} }

// Match names the cap in an action.
func (c capRow) Match() match { return c.match }

// Settings fill the form that changes the class.
func (c classRow) Settings() classSettings { return c.classSettings }

// Cappable tells whether a cap on a holder would make room for others.
func (p problem) Cappable() bool {
	return slices.Contains([]kind{serverFull, shareFull, processFull, refusing, overloaded, atHeadroom}, p.Kind)
}

type page struct {
	Admin               bool // The viewer may act.
	Nonce, Filter, Time string
	Problems            list[problem]
	Process             bar
	Servers             list[bar]
	Pools               list[poolRow]
	Classes             []classRow
	Caps                list[capRow]
	Blocks              list[match]
	HostLists           list[hostList]
}

// list is the first Items of Total.
type list[T any] struct {
	Items []T
	Total int
}

func (l list[T]) Cut() bool { return len(l.Items) < l.Total }

func cut[T any](items []T, n int, all bool) list[T] {
	if all {
		n = len(items)
	}
	return list[T]{first(items, n), len(items)}
}

// bar is a budget as the page draws it.
type bar struct {
	serverRow
	Cap     *int // the limit, or the fleet share if that is less
	Held    int
	Trouble bool
}

func newBar(s serverRow, trouble bool) bar {
	b := bar{serverRow: s, Cap: s.Limit, Trouble: trouble}
	if s.Fleet != nil && room(s.Fleet.Share, 0) < room(s.Limit, 0) {
		b.Cap = s.Fleet.Share
	}
	for _, p := range s.pools {
		b.Held += p.held()
	}
	return b
}

// Percent is how much of the bar so many sockets fill.
func (b bar) Percent(sockets int) int {
	if b.Cap == nil {
		return 0
	}
	return min(100, 100*sockets/max(1, *b.Cap))
}

func (b bar) Holders() []poolRow { return first(holders(b.pools), 1) }

// newPage puts what needs attention first, so that the top of the page is enough
// however many pools there are.
func newPage(r report, query url.Values) page {
	filter, all := strings.TrimSpace(query.Get("q")), query.Has("all")
	words := strings.Fields(strings.ToLower(filter))
	matches := func(name string) bool {
		name = strings.ToLower(name)
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(name, word) })
	}
	filteredOut := func(p poolRow) bool { return !matches(p.searchText()) }

	trouble := map[string]bool{}
	for _, p := range r.Problems {
		trouble[p.Server] = trouble[p.Server] || !slices.Contains([]kind{poolFull, sharedClientFull, capFull, classFull}, p.Kind)
	}
	var servers []bar
	for _, s := range r.Servers {
		if matches(s.Server) || slices.ContainsFunc(s.pools, func(p poolRow) bool { return !filteredOut(p) }) {
			servers = append(servers, newBar(s, trouble[s.Server]))
		}
	}
	slices.SortStableFunc(servers, func(a, b bar) int {
		return cmp.Or(trueFirst(a.Trouble, b.Trouble), cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(b.Sockets, a.Sockets))
	})
	pools := slices.DeleteFunc(slices.Clone(r.Pools), filteredOut)
	slices.SortStableFunc(pools, func(a, b poolRow) int {
		return cmp.Or(cmp.Compare(b.InUse+b.Waiting, a.InUse+a.Waiting), trueFirst(a.LastError != "", b.LastError != ""), cmp.Compare(b.Sockets, a.Sockets))
	})
	return page{
		Nonce: rand.Text(), Filter: filter, Time: time.Now().Format("15:04:05 MST"),
		Problems:  cut(r.Problems, maxProblems, all),
		Process:   newBar(serverRow{Server: "Whole process", budget: r.Process, pools: r.Pools}, trouble[""]),
		Servers:   cut(servers, maxServers, all),
		Pools:     cut(pools, maxPools, all),
		Classes:   r.Classes,
		Caps:      cut(newestFirst(r.Caps), maxRules, all),
		Blocks:    cut(newestFirst(r.Blocks), maxRules, all),
		HostLists: cut(r.HostLists, maxServers, all),
	}
}

func newestFirst[T any](rules []T) []T {
	rules = slices.Clone(rules)
	slices.Reverse(rules)
	return rules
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

func writePage(w http.ResponseWriter, p page) {
	var text bytes.Buffer
	if err := pageTemplate.Execute(&text, p); err != nil {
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
