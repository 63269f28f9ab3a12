package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet/internal/rulebook"
	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/pool"
)

var (
	// ErrLagging means that a change is stored, but that some processes have not applied it. Those
	// that can will do so later.
	ErrLagging = fleetrule.ErrLagging
	// ErrNoRule means that there was no such rule to lift.
	ErrNoRule = fleetrule.ErrNoRule
)

// The time that a rule lasts, unless it lasts for good.
const shortestLife, longestLife = time.Second, 365 * 24 * time.Hour

// Cap is [pool.Registry.Cap] in each process, so the number is for each. It holds beside a
// process's own caps, and replaces the fleet's cap of the same match.
//
// As for all lasting rules, lasts is the time until it expires: from a second to a year, or 0 or
// [pool.Never] for no expiry.
func (r *Rules) Cap(ctx context.Context, m pool.Match, sockets int, lasts time.Duration) error {
	return r.set(ctx, fleetrule.Rule{Kind: fleetrule.Cap, Match: fleetrule.Match(m), Sockets: sockets}, lasts)
}

// Uncap lifts the fleet's cap of that same match.
func (r *Rules) Uncap(ctx context.Context, m pool.Match) error {
	return r.lift(ctx, fleetrule.Rule{Kind: fleetrule.Cap, Match: fleetrule.Match(m)})
}

// Block is [pool.Registry.Block] in each process.
func (r *Rules) Block(ctx context.Context, m pool.Match, lasts time.Duration) error {
	return r.set(ctx, fleetrule.Rule{Kind: fleetrule.Block, Match: fleetrule.Match(m)}, lasts)
}

// Unblock lifts the fleet's block of that same match.
func (r *Rules) Unblock(ctx context.Context, m pool.Match) error {
	return r.lift(ctx, fleetrule.Rule{Kind: fleetrule.Block, Match: fleetrule.Match(m)})
}

// Pause is [pool.Registry.Pause] in each process. It returns nil once none has a socket to the
// server. That is also so if none uses the name, so check its spelling. A name without ports means
// all ports.
func (r *Rules) Pause(ctx context.Context, server string, lasts time.Duration) error {
	return r.set(ctx, onServer(fleetrule.Pause, server, 0), lasts)
}

// Resume lifts the fleet's pause of that same name.
func (r *Rules) Resume(ctx context.Context, server string) error {
	return r.lift(ctx, onServer(fleetrule.Pause, server, 0))
}

// SetServerLimit gives a server a budget in each process, in place of the program's own. It may be
// [pool.Unlimited]. If several limits cover a server, the lowest applies.
func (r *Rules) SetServerLimit(ctx context.Context, server string, sockets int, lasts time.Duration) error {
	return r.set(ctx, onServer(fleetrule.ServerLimit, server, sockets), lasts)
}

// LiftServerLimit brings the program's own limit back.
func (r *Rules) LiftServerLimit(ctx context.Context, server string) error {
	return r.lift(ctx, onServer(fleetrule.ServerLimit, server, 0))
}

func onServer(kind fleetrule.Kind, server string, sockets int) fleetrule.Rule {
	return fleetrule.Rule{Kind: kind, Match: fleetrule.Match{Server: server}, Sockets: sockets}
}

// SetClass defines a class in each process, in place of the program's own.
func (r *Rules) SetClass(ctx context.Context, name string, c pool.Class, lasts time.Duration) error {
	return r.set(ctx, fleetrule.Rule{Kind: fleetrule.Class, Class: name, Max: c.Max, Reserved: c.Reserved, Priority: c.Priority}, lasts)
}

// LiftClass brings the program's own class back. Where there is none, its callers have no limit.
func (r *Rules) LiftClass(ctx context.Context, name string) error {
	return r.lift(ctx, fleetrule.Rule{Kind: fleetrule.Class, Class: name})
}

// Kill is [pool.Registry.Kill] in each process that is running. One that hears of it more than 10 s
// late skips it.
func (r *Rules) Kill(ctx context.Context, m pool.Match) error {
	return r.set(ctx, fleetrule.Rule{Kind: fleetrule.Kill, Match: fleetrule.Match(m)}, 0)
}

// Retire is [pool.Registry.Retire] in each process that is running. One that hears of it more than
// a minute late retires all of its connections.
func (r *Rules) Retire(ctx context.Context, m pool.Match) error {
	return r.set(ctx, fleetrule.Rule{Kind: fleetrule.Retire, Match: fleetrule.Match(m)}, 0)
}

// Hold is [pool.Registry.Hold] in each process. It returns nil once all have drained the keys that
// match. release has all of them route anew, and lets their callers go on. It may be called again,
// and it works with a context that has already ended, so that a cancelled move leaves no hold.
//
// The hold has no expiry and outlives the program, since a release in mid-move would lose writes. It
// also stands after an error, so release is never nil. If the program has ended without it, find the
// hold with [Rules.List], and lift that.
//
// A process that was cut off from etcd before the call cannot be known. So make the old database
// read-only before you copy it.
func (r *Rules) Hold(ctx context.Context, m pool.Match) (release func(context.Context) error, err error) {
	hold, err := r.ruler.draft(fleetrule.Rule{Kind: fleetrule.Hold, Match: fleetrule.Match(m)})
	if err != nil {
		return func(context.Context) error { return nil }, err
	}
	// While the hold is known to stand, a release that does not find it has been forestalled.
	stands, _, err := r.ruler.set(ctx, hold)
	var releasing sync.Mutex
	return func(ctx context.Context) error {
		if ctx.Err() != nil {
			ctx = context.WithoutCancel(ctx)
		}
		releasing.Lock()
		defer releasing.Unlock()
		existed, _, err := r.ruler.lift(ctx, hold.Rule)
		if err == nil && stands && !existed {
			err = fmt.Errorf("pconn: %v had been lifted by somebody else, so callers may have gone on early: %w", hold.Rule, ErrNoRule)
		}
		if existed || errors.Is(err, ErrNoRule) {
			stands = false
		}
		return err
	}, err
}

func (r *Rules) set(ctx context.Context, rule fleetrule.Rule, lasts time.Duration) error {
	switch {
	case lasts == 0 || lasts == pool.Never:
	case lasts < shortestLife || lasts > longestLife:
		return fmt.Errorf("pconn: the rule would last %v; give from a second to a year, such as time.Hour, or 0 for no expiry", lasts)
	default:
		rule.Expires = time.Now().Add(lasts)
	}
	_, err := r.ruler.Set(ctx, rule)
	return err
}

func (r *Rules) lift(ctx context.Context, rule fleetrule.Rule) error {
	_, err := r.ruler.Lift(ctx, rule)
	return err
}

// Kind says which method has set a rule.
type Kind string

// The kinds of lasting rules.
const (
	KindCap         = Kind(fleetrule.Cap)
	KindBlock       = Kind(fleetrule.Block)
	KindPause       = Kind(fleetrule.Pause)
	KindHold        = Kind(fleetrule.Hold)
	KindClass       = Kind(fleetrule.Class)
	KindServerLimit = Kind(fleetrule.ServerLimit)
)

// Rule describes a lasting rule.
type Rule struct {
	// ID names it for [Rules.Lift].
	ID   string
	Kind Kind
	// Match is its target. A pause and a server's limit have only a Server, and a class has none.
	Match pool.Match
	// Sockets is the number of a cap or of a server's limit.
	Sockets int
	// ClassName and Class are those of a class.
	ClassName string
	Class     pool.Class
	// By is the [FollowConfig.Name] of the process that set it, after the operator's name if that
	// was on the status page. At is the time by that process's clock.
	By string
	At time.Time
	// Expires is zero if it lasts until it is lifted.
	Expires time.Time
	// Err says why this version cannot read the rule. Only ID is set then, and it is not applied here.
	Err error
}

// List reads the lasting rules from etcd, the oldest first.
func (r *Rules) List(ctx context.Context) ([]Rule, error) {
	ctx, cancel := bounded(clientv3.WithRequireLeader(ctx))
	defer cancel()
	got, err := r.ruler.client.Get(ctx, r.ruler.rules+rulebook.Lasting, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("pconn: cannot list the fleet's rules: %w", fromEtcd(err))
	}
	book := rulebook.NewBook(r.enforcer.Clean)
	book.Load(got.Header.Revision, keysOf(r.ruler.rules, got.Kvs...))
	var rules []Rule
	for _, e := range slices.DeleteFunc(book.Entries(), func(e rulebook.Entry) bool { return hasExpired(e.Rule) }) {
		rule := Rule{
			ID: e.ID, Kind: Kind(e.Kind), Match: pool.Match(e.Match), Sockets: e.Sockets,
			ClassName: e.Class, Class: pool.Class{Max: e.Max, Reserved: e.Reserved, Priority: e.Priority},
			By: e.By, At: e.At, Expires: e.Expires,
		}
		if e.Problem != "" {
			rule.Err = errors.New("pconn: " + e.Problem)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// Lift lifts a rule that [Rules.List] has returned, also a hold, and one that cannot be read.
func (r *Rules) Lift(ctx context.Context, rule Rule) error {
	if rule.ID == "" {
		return errors.New("pconn: the rule to lift has no ID; take it from Rules.List")
	}
	return r.lift(ctx, fleetrule.Rule{ID: rule.ID})
}
