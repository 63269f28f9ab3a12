package pool

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool/internal/sched"
)

// source is a key, its settings and its connector. It never changes, and the pools of the tenants
// that are routed to it all refer to it.
type source struct {
	reg      *Registry
	key      keyhash.Key
	hosts    string
	digest   keyhash.Digest
	settings settings
	dialer   dialer

	// What the connector has said of itself.
	weight, defaultServerLimit int
	judges                     bool // it has a verdict on each connection that comes back
	cleans, watches            bool
	comparable                 bool
	reportsSharedUse           bool
	hostList, sessionAdvice    string
	moves                      *moves // or nil

	hasLogin bool           // the key has both a user and a password
	login    keyhash.Digest // of those two, and its options
}

// moves is a connector's family.
type moves struct {
	family  familyID
	setting string // that would allow moves, if they are off
}

// familyID is what the pools of a family agree in, beside their server.
type familyID struct {
	digest   keyhash.Digest
	cost     sched.MoveCost
	connType reflect.Type
}

var moveCosts = map[driverapi.MoveCost]sched.MoveCost{
	driverapi.MoveOff:       sched.MoveOff,
	driverapi.MoveLocal:     sched.MoveLocal,
	driverapi.MoveRoundTrip: sched.MoveRoundTrip,
	driverapi.MoveLogin:     sched.MoveLogin,
}

func newSource(key keyhash.Key, opts Options) (*source, error) {
	if key.PersistID != "" && opts.PersistID != "" && key.PersistID != opts.PersistID {
		return nil, fmt.Errorf("pconn: the key's persist id is %q but the options' is %q; set only one", key.PersistID, opts.PersistID)
	}
	key.PersistID = cmp.Or(key.PersistID, opts.PersistID)
	key.Hosts = slices.Clone(key.Hosts)
	hosts := key.Server()
	// A resource with no address, such as an embedded database, draws on its driver's budget.
	settings, err := opts.resolve(cmp.Or(hosts, key.Driver))
	if err != nil {
		return nil, err
	}
	if opts.Registry == nil {
		opts.Registry = Default()
	}
	if opts.Registry.running == nil {
		return nil, errors.New("pconn: the Registry was not made by NewRegistry")
	}
	s := &source{reg: opts.Registry, key: key, hosts: hosts, digest: key.Digest(), settings: settings}
	if key.User != "" && key.Password.Reveal() != "" {
		// A server may refuse a right password for the sake of an option, such as missing TLS.
		login := keyhash.Key{Driver: key.Driver, User: key.User, Password: key.Password, Options: key.Options}
		s.hasLogin, s.login = true, login.Digest()
	}
	return s, nil
}

// connect gives the source its connector, and asks that about its optional parts.
func connect[C any](s *source, connector Connector[C]) error {
	a := &adapter[C]{connector: connector}
	s.dialer = a
	a.recycler, _ = connector.(Recycler[C])
	a.cleaner, s.cleans = connector.(Cleaner[C])
	a.keeper, _ = connector.(driverapi.Keeper[C])
	a.interruptible, _ = connector.(driverapi.Interruptible[C])
	if m, ok := connector.(driverapi.Mover[C]); ok {
		if family := m.Family(); family.ID.Reveal() != "" {
			id := keyhash.Key{Driver: s.key.Driver, Hosts: s.key.Hosts, PersistID: s.key.PersistID, Options: family.ID}
			s.moves = &moves{familyID{id.Digest(), moveCosts[family.Cost], reflect.TypeFor[C]()}, family.Setting}
			if family.Cost != driverapi.MoveOff {
				a.mover = m
			}
		}
	}
	s.judges = a.recycler != nil || a.keeper != nil || a.interruptible != nil || a.mover != nil
	_, s.watches = connector.(driverapi.Watcher)
	_, s.comparable = connector.(driverapi.Comparable)
	_, s.reportsSharedUse = connector.(driverapi.SharedReporter[C])
	if m, ok := connector.(driverapi.ListMember); ok {
		s.hostList = m.HostList()
	}
	if adviser, ok := connector.(driverapi.SessionAdviser); ok {
		s.sessionAdvice = adviser.SessionAdvice()
	}

	s.weight, s.defaultServerLimit = 1, defaultServerLimit
	if w, ok := connector.(Weigher); ok {
		s.weight = w.Weight()
	}
	if b, ok := connector.(Budgeter); ok {
		s.defaultServerLimit = b.DefaultServerLimit()
	}
	if min(s.weight, s.defaultServerLimit) < 1 || max(s.weight, s.defaultServerLimit) > noLimit {
		return fmt.Errorf("pconn: the connector's Weight (%d) or DefaultServerLimit (%d) is out of range", s.weight, s.defaultServerLimit)
	}
	return nil
}

// keyOf returns the key of a tenant's pool. Its hosts must not be changed.
func (s *source) keyOf(tenant string) keyhash.Key {
	key := s.key
	key.Tenant = tenant
	return key
}
