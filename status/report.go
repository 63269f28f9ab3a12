package status

import (
	"cmp"
	"slices"

	"github.com/pconn/pconn/internal/inspect"
	"github.com/pconn/pconn/pool"
)

// report is the JSON, from which the page is drawn too. Its types are apart from
// pool's, so that neither API changes with the other.
type report struct {
	Problems  []problem    `json:"problems"`
	Process   budget       `json:"process"`
	Servers   []serverRow  `json:"servers"`
	Pools     []poolRow    `json:"pools"`
	Classes   []classRow   `json:"classes,omitempty"`
	Caps      []capRow     `json:"caps,omitempty"`
	Blocks    []match      `json:"blocks,omitempty"`
	HostLists []hostList   `json:"host_lists,omitempty"`
	Tenants   []tenantRow  `json:"tenants,omitempty"`
	Holds     []holdRow    `json:"holds,omitempty"`
	Fleet     *fleetReport `json:"fleet,omitempty"`

	run  string
	lent map[inspect.PoolInClass]int
}

type budget struct {
	Sockets int  `json:"sockets"`
	Limit   *int `json:"limit"` // nil is no limit, here and below
	Waiting int  `json:"waiting"`
}

type serverRow struct {
	Server string `json:"server"`
	budget
	Backoff     float64           `json:"backoff_seconds"`
	LastError   string            `json:"last_error"`
	Fleet       *fleet            `json:"fleet"`
	Paused      bool              `json:"paused"`
	Overloaded  bool              `json:"overloaded"`
	Extra       int               `json:"extra_sockets"`
	Moves       uint64            `json:"moves"`
	MoveHint    string            `json:"move_hint"`
	SessionHint string            `json:"session_hint,omitempty"`
	LoginTime   float64           `json:"login_seconds"`
	Slow        float64           `json:"slow_ping_seconds"`
	Failures    map[string]uint64 `json:"failures"` // without the reasons that never occurred
	Headroom    int               `json:"headroom,omitempty"`

	pools []poolRow
	facts inspect.Server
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
	Tenant      string  `json:"tenant,omitempty"`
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
	Blocked     bool    `json:"blocked"`

	SharedClient *sharedClient `json:"shared_client,omitempty"`

	full        kind // or ""
	nested      bool
	handleLimit int
	inClass     int // its sockets in the classes that are full, if it is named for that
}

// match is a pool.Match.
type match struct {
	Server    string `json:"server,omitempty"`
	User      string `json:"user,omitempty"`
	Database  string `json:"database,omitempty"`
	PersistID string `json:"persist_id,omitempty"`
	Tenant    string `json:"tenant,omitempty"`
}

type capRow struct {
	match
	Sockets int  `json:"sockets"`
	Limit   int  `json:"limit"`
	Fleet   bool `json:"fleet,omitempty"`
}

type holdRow struct {
	match
	Drained bool `json:"drained"`
	Fleet   bool `json:"fleet,omitempty"`
}

type classSettings struct {
	Name     string `json:"name"`
	Max      *int   `json:"max"`
	Reserved int    `json:"reserved"`
	Priority int    `json:"priority"`
}

type classRow struct {
	classSettings
	Servers []classUse `json:"servers"`
}

type classUse struct {
	Server  string `json:"server"`
	Sockets int    `json:"sockets"`
	Waiting int    `json:"waiting"`
}

type hostList struct {
	Name  string    `json:"name"`
	Hosts []hostRow `json:"hosts"`
}

type hostRow struct {
	Server     string  `json:"server"`
	Role       string  `json:"role"`
	Lag        float64 `json:"lag_seconds"`
	LagUnknown bool    `json:"lag_unknown"`
}

func newReport(from snapshot) report {
	info := from.info
	r := report{
		run: runOf(from.facts), lent: from.lent, Fleet: newFleetReport(from.fleet),
		Process: budget{info.Sockets, limit(info.Limit), info.Waiting},
		Servers: make([]serverRow, 0, len(info.Servers)),
		Pools:   make([]poolRow, 0, len(info.Pools)),
	}
	poolsOf := map[string][]poolRow{}
	for _, p := range info.Pools {
		row := poolRow{
			Driver: p.Driver, Server: p.Server, User: p.User, Database: p.Database, PersistID: p.PersistID, Tenant: p.Tenant,
			InUse: p.InUse, InPool: p.InPool, Dialing: p.Dialing, Closing: p.Closing, MaxOpen: limit(p.MaxOpen),
			Sockets: p.Sockets, Waiting: p.Waiting, full: kindOf[p.Full],
			OldestLease: p.OldestLease.Seconds(), Backoff: p.Backoff.Seconds(), LastError: p.LastError,
			Blocked: p.Blocked, nested: p.Nested, handleLimit: p.HandleLimit, SharedClient: newSharedClient(p.SharedClient),
		}
		r.Pools = append(r.Pools, row)
		poolsOf[p.Server] = append(poolsOf[p.Server], row)
	}
	for _, s := range info.Servers {
		row := serverRow{
			Server: s.Server, budget: budget{s.Sockets, limit(s.Limit), s.Waiting},
			Backoff: s.Backoff.Seconds(), LastError: s.LastError, pools: poolsOf[s.Server],
			Paused: s.Paused, Overloaded: s.Overloaded, Extra: s.ExtraSockets, Moves: info.Stats[s.Server].Moves, MoveHint: s.MoveHint, SessionHint: s.SessionHint,
			LoginTime: s.LoginTime.Seconds(), Slow: s.Slow.Seconds(), Failures: map[string]uint64{},
			Headroom: from.facts.Servers[s.Server].Headroom, facts: from.facts.Servers[s.Server],
		}
		for reason, n := range info.Stats[s.Server].Failures {
			if n > 0 {
				row.Failures[reason] = n
			}
		}
		if s.Share != nil {
			row.Fleet = &fleet{limit(s.Share.Sockets), s.Share.Demand, s.Share.Healthy}
		}
		r.Servers = append(r.Servers, row)
	}
	for _, c := range info.Classes {
		r.Classes = append(r.Classes, newClassRow(c))
	}
	for _, c := range info.Caps {
		r.Caps = append(r.Caps, capRow{match(c.Match), c.Sockets, c.Limit, c.Fleet})
	}
	for _, m := range info.Blocks {
		r.Blocks = append(r.Blocks, match(m))
	}
	for _, c := range info.Clusters {
		list := hostList{Name: c.Name}
		for _, h := range c.Hosts {
			list.Hosts = append(list.Hosts, hostRow{h.Server, h.Role, h.Lag.Seconds(), h.LagUnknown})
		}
		r.HostLists = append(r.HostLists, list)
	}
	for _, h := range from.facts.Holds {
		r.Holds = append(r.Holds, holdRow{match(h.Match), h.Drained, h.OfFleet})
	}
	r.Tenants = newTenantRows(r.Pools, from.recent)
	r.Problems = r.diagnose()
	return r
}

func newClassSettings(name string, c pool.Class) classSettings {
	return classSettings{name, limit(cmp.Or(c.Max, pool.Unlimited)), c.Reserved, c.Priority}
}

func newClassRow(c pool.ClassInfo) classRow {
	row := classRow{newClassSettings(c.Name, c.Class), []classUse{}}
	for _, use := range c.Use {
		row.Servers = append(row.Servers, classUse(use))
	}
	return row
}

// Match selects the pool's key. Where a field is empty, it selects others too.
func (p poolRow) Match() match { return match{p.Server, p.User, p.Database, p.PersistID, p.Tenant} }

func limit(n int) *int {
	if n == pool.Unlimited {
		return nil
	}
	return &n
}

// Name is what the page calls the pool.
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
	if p.Tenant != "" {
		name += " of tenant " + p.Tenant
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
