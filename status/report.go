package status

import (
	"cmp"
	"slices"

	"github.com/pconn/pconn/pool"
)

// report is the JSON, from which the page is drawn too. Its types are apart from
// pool's, so that neither API changes with the other.
type report struct {
	Problems []problem   `json:"problems"`
	Process  budget      `json:"process"`
	Servers  []serverRow `json:"servers"`
	Pools    []poolRow   `json:"pools"`
}

type budget struct {
	Sockets int  `json:"sockets"`
	Limit   *int `json:"limit"` // nil is no limit, here and below
	Waiting int  `json:"waiting"`
}

type serverRow struct {
	Server string `json:"server"`
	budget
	Backoff   float64 `json:"backoff_seconds"`
	LastError string  `json:"last_error"`
	Fleet     *fleet  `json:"fleet"`

	pools []poolRow
}

type fleet struct {
	Share   *int `json:"share"`
	Demand  int  `json:"demand"`
	Healthy bool `json:"healthy"`
}

type poolRow struct {
	Driver      string  `json:"driver"`
	Server      string  `json:"server"`
	User        string  `json:"user"`
	Database    string  `json:"database"`
	PersistID   string  `json:"persist_id"`
	InUse       int     `json:"in_use"`
	InPool      int     `json:"in_pool"`
	Dialing     int     `json:"dialing"`
	Closing     int     `json:"closing"`
	MaxOpen     *int    `json:"max_open"`
	Sockets     int     `json:"sockets"`
	Waiting     int     `json:"waiting"`
	OldestLease float64 `json:"oldest_lease_seconds"`
	Backoff     float64 `json:"backoff_seconds"`
	LastError   string  `json:"last_error"`

	full kind // or ""
}

func newReport(info pool.Info) report {
	r := report{
		Process: budget{info.Sockets, limit(info.Limit), info.Waiting},
		Servers: make([]serverRow, 0, len(info.Servers)),
		Pools:   make([]poolRow, 0, len(info.Pools)),
	}
	poolsOf := map[string][]poolRow{}
	for _, p := range info.Pools {
		row := poolRow{
			Driver: p.Driver, Server: p.Server, User: p.User, Database: p.Database, PersistID: p.PersistID,
			InUse: p.InUse, InPool: p.InPool, Dialing: p.Dialing, Closing: p.Closing, MaxOpen: limit(p.MaxOpen),
			Sockets: p.Sockets, Waiting: p.Waiting, full: kindOf[p.Full],
			OldestLease: p.OldestLease.Seconds(), Backoff: p.Backoff.Seconds(), LastError: p.LastError,
		}
		r.Pools = append(r.Pools, row)
		poolsOf[p.Server] = append(poolsOf[p.Server], row)
	}
	for _, s := range info.Servers {
		row := serverRow{
			Server: s.Server, budget: budget{s.Sockets, limit(s.Limit), s.Waiting},
			Backoff: s.Backoff.Seconds(), LastError: s.LastError, pools: poolsOf[s.Server],
		}
		if s.Share != nil {
			row.Fleet = &fleet{limit(s.Share.Sockets), s.Share.Demand, s.Share.Healthy}
		}
		r.Servers = append(r.Servers, row)
	}
	r.Problems = r.diagnose()
	return r
}

func limit(n int) *int {
	if n == pool.Unlimited {
		return nil
	}
	return &n
}

// Name reads as the pool does in pconn's errors.
func (p poolRow) Name() string {
	name := p.Driver + " "
	if p.User != "" {
		name += p.User + "@"
	}
	name += p.Server
	if p.Database != "" {
		name += "/" + p.Database
	}
	if p.PersistID != "" {
		name += " (" + p.PersistID + ")"
	}
	return name
}

func (p poolRow) connections() int { return p.InUse + p.InPool + p.Dialing + p.Closing }

// weight estimates the sockets of one connection.
func (p poolRow) weight() int { return max(1, p.Sockets/max(1, p.connections())) }

// held estimates the sockets that cannot make way for another pool.
func (p poolRow) held() int { return p.Sockets - p.InPool*p.weight() }

// holders returns the few pools that hold the most.
func holders(pools []poolRow) []poolRow {
	pools = slices.DeleteFunc(slices.Clone(pools), func(p poolRow) bool { return p.Sockets == 0 })
	slices.SortStableFunc(pools, func(a, b poolRow) int {
		return cmp.Or(cmp.Compare(b.held(), a.held()), cmp.Compare(b.Sockets, a.Sockets))
	})
	return first(pools, maxNamed)
}

// first never returns nil, which would be null in JSON.
func first[T any](items []T, n int) []T { return append([]T{}, items[:min(n, len(items))]...) }
