package pool

import (
	"cmp"
	"fmt"

	"github.com/pconn/pconn/pool/internal/sched"
)

// SetMaxConns changes [Config.MaxConns]. As with every lowered limit, idle connections
// above it are closed at once, and the others when they are returned.
func (r *Registry) SetMaxConns(sockets int) error {
	var v validator
	files := openFileLimit()
	limit := v.count("MaxConns", sockets, files/2)
	if v.err != nil {
		return v.err
	}
	r.lock()
	defer r.unlock()
	if limit > files && !r.warnedFiles {
		r.warnedFiles = true
		r.log.Warn("pconn: the process's budget exceeds its open-file limit; lower MaxConns or raise the limit",
			"budget", publicCount(limit), "open_files", files)
	}
	return r.changeLimitsLocked(assignment(&r.maxConns, limit))
}

// SetMaxConnsPerServer changes [Config.MaxConnsPerServer].
func (r *Registry) SetMaxConnsPerServer(sockets int) error {
	return r.setCount(&r.serverLimit, "MaxConnsPerServer", sockets, 0)
}

// SetMaxDialsPerServer changes [Config.MaxDialsPerServer].
func (r *Registry) SetMaxDialsPerServer(logins int) error {
	return r.setCount(&r.maxDials, "MaxDialsPerServer", logins, defaultMaxDials)
}

// SetMaxWaiters changes [Config.MaxWaiters]. Those who are waiting stay.
func (r *Registry) SetMaxWaiters(callers int) error {
	return r.setCount(&r.maxWaiters, "MaxWaiters", callers, defaultMaxWaiters)
}

// SetHeadroom changes [Config.Headroom].
func (r *Registry) SetHeadroom(sockets int) error {
	headroom := min(sockets, noLimit)
	switch {
	case sockets == 0:
		headroom = sched.DefaultHeadroom
	case sockets == NoHeadroom:
		headroom = 0
	case sockets < 0:
		return fmt.Errorf("pconn: Headroom is %d; use a positive count, 0 for the default, or pool.NoHeadroom", sockets)
	}
	r.lock()
	defer r.unlock()
	return r.changeLimitsLocked(assignment(&r.headroom, headroom))
}

// SetServerLimit gives one server a budget of its own, in sockets, or Unlimited; 0
// returns it to [Config.MaxConnsPerServer]. The server need not be in use yet. While a fleet's
// rule sets its limit, that one applies instead.
//
// The name is a host list such as "db.example:3306", a socket path, or an
// [Options.Server]. Ports may be left out where that leaves only one server to mean. A name with
// commas means the server of that name, as a MongoDB replica set is, and also each of its
// hosts, as in a list of MySQL hosts. Each gets the whole number.
func (r *Registry) SetServerLimit(name string, sockets int) error {
	var v validator
	limit := v.count("the server's limit", sockets, 0)
	if v.err != nil {
		return v.err
	}
	return r.changeServers(name, func(servers []*server) error {
		var changes []swap
		for _, s := range servers {
			changes = append(changes, assignment(&s.ownLimit, limit))
		}
		return r.changeLimitsLocked(changes...)
	})
}

func (r *Registry) setCount(setting *int, name string, n, byDefault int) error {
	var v validator
	if n = v.count(name, n, byDefault); v.err != nil {
		return v.err
	}
	r.lock()
	defer r.unlock()
	return r.changeLimitsLocked(assignment(setting, n))
}

// swap makes a change at its first call, and undoes it at its second.
type swap func()

func assignment[T any](setting *T, value T) swap {
	return func() { *setting, value = value, *setting }
}

// changeLimitsLocked changes settings, unless the classes' reserves would no longer fit.
func (r *Registry) changeLimitsLocked(changes ...swap) error {
	swapAll := func() {
		for _, change := range changes {
			change()
		}
	}
	fitted, reserved := r.checkReservesLocked() == nil, r.reservedLocked()
	swapAll()
	// A server whose driver has a small default may have come since. That must not
	// stand in the way of other changes.
	if err := r.checkReservesLocked(); err != nil && (fitted || r.reservedLocked() > reserved) {
		swapAll()
		return err
	}
	r.configureLocked()
	return nil
}

// configureLocked tells the scheduler of the registry's limits and classes.
func (r *Registry) configureLocked() {
	config := sched.Config{MaxConns: r.maxConns, MaxDials: r.maxDials, MaxWaiters: r.maxWaiters, Headroom: r.headroom}
	for _, c := range r.classes {
		config.Classes = append(config.Classes, sched.Class{Max: min(cmp.Or(c.Max, noLimit), noLimit), Reserved: c.Reserved, Priority: c.Priority})
	}
	r.sched.Configure(config)
	for _, s := range r.servers {
		s.updateLocked()
	}
}
