package status

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// view is what one reader has asked to see.
type view struct {
	Admin  bool // The reader may act.
	Filter string

	all   bool
	words []string        // of the filter, in lower case
	kept  map[string]bool // the keys of the rows that the reader's page shows already
}

func newView(query url.Values, mayAct bool) view {
	v := view{Admin: mayAct, Filter: strings.TrimSpace(query.Get("q")), all: query.Has("all"), kept: map[string]bool{}}
	v.words = strings.Fields(strings.ToLower(v.Filter))
	for key := range strings.SplitSeq(query.Get("keep"), ".") {
		if key != "" {
			v.kept[key] = true
		}
	}
	return v
}

func (v view) matches(text string) bool {
	text = strings.ToLower(text)
	return !slices.ContainsFunc(v.words, func(word string) bool { return !strings.Contains(text, word) })
}

// filtered returns the items whose text has all the words of the filter.
func filtered[T any](v view, items []T, text func(T) string) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !v.matches(text(item)) })
}

// list is a part of Total items.
type list[T any] struct {
	Items []T
	Total int
	// Room is how many rows an open page may gather, as new ones come and old ones stay. With 0 there is no bound.
	Room int
}

// Cut tells whether some are left out.
func (l list[T]) Cut() bool { return len(l.Items) < l.Total }

// cut returns the first n items, and those that the reader's page shows already. Their figures
// would otherwise stand still as soon as they were no longer among the first.
func cut[T any](v view, items []T, n int, key func(T) string) list[T] {
	if v.all {
		return list[T]{Items: items, Total: len(items)}
	}
	l := list[T]{Items: first(items, n), Total: len(items), Room: 2 * n}
	for _, item := range items[len(l.Items):] {
		if len(v.kept) > 0 && v.kept[key(item)] {
			l.Items = append(l.Items, item)
		}
	}
	return l
}

// keyOf returns the name by which a row is found again at the next refresh. It is short, since
// each refresh sends the keys of all rows.
func keyOf(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

func (m match) identity() string {
	return fmt.Sprintf("%q", []string{m.Server, m.User, m.Database, m.PersistID, m.Tenant})
}

func (p poolRow) Key() string   { return keyOf("pool", p.Driver, p.Match().identity()) }
func (t tenantRow) Key() string { return keyOf("tenant", t.Tenant) }
func (b bar) Key() string       { return keyOf("budget", b.Server, fmt.Sprint(b.isProcess)) }
func (c classRow) Key() string  { return keyOf("class", c.Name) }
func (h hostList) Key() string  { return keyOf("hosts", h.Name) }
func (r fleetRule) Key() string { return keyOf("rule", r.ID) }

func (p problem) Key() string {
	if isOfOnePool := p.Kind == poolFull || p.Kind == sharedClientFull; isOfOnePool {
		return keyOf(string(p.Kind), p.Pools[0].Key())
	}
	return keyOf(string(p.Kind), p.Server)
}
