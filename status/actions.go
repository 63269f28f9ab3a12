package status

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/pconn/pconn/pool"
)

const defaultWait, maxWait = 10 * time.Second, 10 * time.Minute

// action reads its arguments, and returns what carries it out.
type action func(body []byte) (run func(*pool.Registry) (message string, err error), err error)

// taking makes an action whose arguments are an A. It refuses any other field: a misspelt
// "user" would widen a match, and a pause that ignored one would stop all the others.
func taking[A any](do func(*pool.Registry, A) (string, error)) action {
	return func(body []byte) (func(*pool.Registry) (string, error), error) {
		var args A
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&args); err != nil {
			return nil, fmt.Errorf("the body must be a JSON object with the action's own fields: %w", err)
		}
		if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
			return nil, errors.New("the body goes on after its JSON object; send one action at a time")
		}
		return func(reg *pool.Registry) (string, error) { return do(reg, args) }, nil
	}
}

type (
	capArgs struct {
		match
		Limit int `json:"limit"`
	}
	offboardArgs struct {
		match
		wait
	}
	pauseArgs struct {
		oneServer
		wait
	}
	serverLimitArgs struct {
		oneServer
		newLimit
	}
)

var actions = map[string]action{
	"cap": taking(func(reg *pool.Registry, a capArgs) (string, error) {
		if a.Limit < 1 {
			return "", errors.New("pconn: a cap needs a limit of at least 1 socket; use block for none, or uncap to lift it")
		}
		return a.did(reg, fmt.Sprintf("Capped at %d sockets, as leases end", a.Limit)), reg.Cap(pool.Match(a.match), a.Limit)
	}),
	"uncap":   onKeys("Lifted the cap", func(reg *pool.Registry, m pool.Match) error { return reg.Cap(m, pool.Unlimited) }),
	"block":   onKeys("Blocked", (*pool.Registry).Block),
	"unblock": onKeys("Unblocked", (*pool.Registry).Unblock),
	"retire":  onKeys("Retired the connections", (*pool.Registry).Retire),
	"kill": taking(func(reg *pool.Registry, m match) (string, error) {
		leases, err := reg.Kill(pool.Match(m))
		return fmt.Sprintf("Ended %d leases: %v.", leases, pool.Match(m)), err
	}),
	"offboard": taking(func(reg *pool.Registry, a offboardArgs) (string, error) {
		return a.did(reg, "Off-boarded"), a.within(func(ctx context.Context) error { return reg.Offboard(ctx, pool.Match(a.match)) })
	}),

	"pause": taking(func(reg *pool.Registry, a pauseArgs) (string, error) {
		return "Paused " + a.Server + ". Its last socket is closed.", a.within(func(ctx context.Context) error { return reg.Pause(ctx, a.Server) })
	}),
	"resume": taking(func(reg *pool.Registry, a oneServer) (string, error) {
		return "Resumed " + a.Server + ".", reg.Resume(a.Server)
	}),

	"server-limit": taking(func(reg *pool.Registry, a serverLimitArgs) (string, error) {
		return a.set("The budget of "+a.Server, func(n int) error { return reg.SetServerLimit(a.Server, n) })
	}),
	"max-conns":            setting("MaxConns", (*pool.Registry).SetMaxConns),
	"max-conns-per-server": setting("MaxConnsPerServer", (*pool.Registry).SetMaxConnsPerServer),
	"max-dials-per-server": setting("MaxDialsPerServer", (*pool.Registry).SetMaxDialsPerServer),
	"max-waiters":          setting("MaxWaiters", (*pool.Registry).SetMaxWaiters),
	"class": taking(func(reg *pool.Registry, c classSettings) (string, error) {
		return "Set the class " + c.Name + ".", reg.SetClass(c.Name, pool.Class{Max: orZero(c.Max), Reserved: c.Reserved, Priority: c.Priority})
	}),
}

func onKeys(what string, do func(*pool.Registry, pool.Match) error) action {
	return taking(func(reg *pool.Registry, m match) (string, error) {
		message := m.did(reg, what)
		return message, do(reg, pool.Match(m))
	})
}

func setting(name string, set func(*pool.Registry, int) error) action {
	return taking(func(reg *pool.Registry, l newLimit) (string, error) {
		return l.set(name, func(n int) error { return set(reg, n) })
	})
}

// did words an action's result. A match also holds for keys to come, so one that is
// mistyped is no error, and would otherwise pass unnoticed.
func (m match) did(reg *pool.Registry, what string) string {
	is := func(want, have string) bool {
		want = strings.TrimSpace(want)
		return want == "" || want == have
	}
	message := fmt.Sprintf("%s: %v.", what, pool.Match(m))
	if !slices.ContainsFunc(reg.Info().Pools, func(p pool.PoolInfo) bool {
		return is(m.User, p.User) && is(m.Database, p.Database) && is(m.PersistID, p.PersistID) && is(m.Tenant, p.Tenant)
	}) {
		message += " No pool has those names at present."
	}
	return message
}

type oneServer struct {
	Server string `json:"server"`
}

type newLimit struct {
	Limit *int `json:"limit"`
}

func (l newLimit) set(name string, set func(int) error) (string, error) {
	if l.Limit == nil {
		return "", errors.New("pconn: the limit is missing; give a count, 0 for the default, or -1 for no limit")
	}
	value := fmt.Sprint(*l.Limit)
	switch *l.Limit {
	case 0:
		value = "the default"
	case pool.Unlimited:
		value = "unlimited"
	}
	return name + " is now " + value + ".", set(*l.Limit)
}

// wait is how long the leases get to come back.
type wait struct {
	Seconds *float64 `json:"wait_seconds"`
}

// within does not use the request's context: an Offboard would kill the leases as soon as
// the operator closed the page.
func (w wait) within(do func(context.Context) error) error {
	d := defaultWait
	if w.Seconds != nil {
		if *w.Seconds < 0 || *w.Seconds > maxWait.Seconds() {
			return fmt.Errorf("pconn: wait_seconds is %v; use 0 to %v", *w.Seconds, maxWait.Seconds())
		}
		d = time.Duration(*w.Seconds * float64(time.Second))
	}
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return do(ctx)
}

func orZero(n *int) int {
	if n == nil {
		return 0
	}
	return *n
}
