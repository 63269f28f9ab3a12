package pool

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pconn/pconn/pool/internal/sched"
)

// Limit is one of the limits at which callers can wait.
type Limit int

const (
	// LimitNone means that nobody waits, or only for dials that are under way.
	LimitNone Limit = iota
	// LimitMaxOpen is the pool's MaxOpen.
	LimitMaxOpen
	// LimitServerBudget is the server's budget.
	LimitServerBudget
	// LimitServer is the server's own limit, met below the budget.
	LimitServer
	// LimitShare is the process's [Share] of a fleet's budget.
	LimitShare
	// LimitProcessBudget is the process's budget.
	LimitProcessBudget
	// LimitLogins is [Config.MaxDialsPerServer].
	LimitLogins
	// LimitClass is the Max of the callers' [Class], or what the other classes reserve.
	LimitClass
	// LimitCap is one that [Registry.Cap] has set.
	LimitCap
	// LimitPause is [Registry.Pause].
	LimitPause
	// LimitHeadroom is [Config.Headroom], which is kept back from the pool's tenant.
	LimitHeadroom
	// LimitHold is [Registry.Hold].
	LimitHold
)

func publicLimit(o sched.Obstacle) Limit {
	switch {
	case o.OnHold:
		return LimitHold
	case o.Paused:
		return LimitPause
	}
	switch o.Kind {
	case sched.MaxOpen:
		return LimitMaxOpen
	case sched.Cap:
		return LimitCap
	case sched.ClassLimit:
		return LimitClass
	case sched.Logins:
		return LimitLogins
	case sched.Headroom:
		return LimitHeadroom
	case sched.ProcessBudget:
		return LimitProcessBudget
	case sched.ServerBudget:
		return [...]Limit{sched.ByBudget: LimitServerBudget, sched.ByServer: LimitServer, sched.ByShare: LimitShare}[o.Cause]
	case sched.NoLimit, sched.FailingKeys: // Its own dials are the trouble.
	}
	return LimitNone
}

// timeoutErrorLocked logs and returns the error for a caller who has waited that long.
func (k *caller) timeoutErrorLocked(o *sched.Obstacle, waited time.Duration, ctxErr error) error {
	p := k.pool
	err := &timeoutError{causes: []error{ErrTimeout}}
	err.text = fmt.Sprintf("pconn: waited %v for %s: %s%s", waited.Round(time.Millisecond), p.name, k.describeLocked(o), k.causes(o))
	if ctxErr != nil {
		err.causes = append(err.causes, ctxErr)
	}
	if o.LastFailure != nil {
		err.text += "; the last failure was " + strings.TrimPrefix(o.LastFailure.Error(), "pconn: ")
		err.causes = append(err.causes, o.LastFailure)
	}
	if publicLimit(*o) == LimitMaxOpen {
		err.atMaxOpen, err.maxOpen = p, o.Max
	}
	p.reg.log.Warn("pconn: a caller gave up waiting for a connection", "error", err.text)
	return err
}

// describeLocked names the limit that is full, who holds it, and what to change.
func (k *caller) describeLocked(o *sched.Obstacle) string {
	r := k.pool.reg
	var holder string
	if o.Holder != sched.NoID {
		holder = fmt.Sprintf(", %d held by %s", o.HolderSockets, r.poolsByID.at(o.Holder).name)
	}
	full := func(what, remedy string) string {
		return fmt.Sprintf("%s full (%d of %d sockets%s); %s", what, o.Taken, o.Max, holder, remedy)
	}
	orCap := " or limit that pool with Registry.Cap"
	if o.HoldersAreSlow {
		orCap += fmt.Sprintf("; it has had a connection out for %v, which a cap does not take back, so end its leases with Registry.Kill", o.HolderLease.Round(time.Millisecond))
	}
	unlessRuled := func(byFleet bool, remedy string) string {
		if byFleet {
			return "that is a rule of the fleet's, so " + liftFleetRule
		}
		return remedy
	}
	switch publicLimit(*o) {
	case LimitHold:
		return "it is on hold; " + unlessRuled(k.pool.isHeldByFleetLocked(), "call the release that Registry.Hold has returned")
	case LimitPause:
		return "the server is paused; " + unlessRuled(k.pool.serverRulesLocked().paused, "call Registry.Resume")
	case LimitMaxOpen:
		return fmt.Sprintf("MaxOpen full (%d of %d connections, %d waiting, the oldest lease out for %v); raise MaxOpen, or set LeakAfter to find a missing Close",
			o.Taken, o.Max, o.Waiting, o.OwnLease.Round(time.Millisecond))
	case LimitCap:
		c := r.obstructingCapLocked(o)
		return full(fmt.Sprintf("the cap on %v is", c.match), unlessRuled(c.ofFleet, "raise or lift it with Registry.Cap"))
	case LimitClass:
		if o.AtOwnMax {
			byFleet := slices.ContainsFunc(r.classes, func(c namedClass) bool { return c.name == k.class && c.ofFleet != nil })
			return fmt.Sprintf("class %q is at its Max (%d of %d sockets); %s", k.class, o.Taken, o.Max, unlessRuled(byFleet, "raise it with Registry.SetClass"))
		}
		return full(fmt.Sprintf("all that other classes leave to class %q is", k.class), "raise MaxConnsPerServer or lower their Reserved")
	case LimitLogins:
		return "all turns to log in are taken; raise MaxDialsPerServer"
	case LimitHeadroom:
		what := fmt.Sprintf("the headroom of %d is for tenants that hold nothing and whose leases are short, and the rest of the server's budget is", o.Server.Headroom)
		return full(what, "raise MaxConnsPerServer"+orCap)
	case LimitServerBudget:
		return full("server budget", unlessRuled(k.pool.serverRulesLocked().limit != 0, "raise MaxConnsPerServer")+orCap)
	case LimitServer:
		return full("the server itself is", "raise the server's own limit or lower MaxConnsPerServer")
	case LimitShare:
		return full("fleet share", "raise the fleet's MaxConns"+orCap)
	case LimitProcessBudget:
		return full("process budget", "raise MaxConns"+orCap)
	case LimitNone:
	}
	switch {
	case o.Kind == sched.FailingKeys:
		return "its last login was slow to fail, and such keys take turns in a tenth of the server's budget; mend its login"
	case o.OthersLoggedIn:
		return "no limit is full and other logins succeed, but none of this pool did in time; allow more time, or keep connections ready with MinIdle"
	}
	return "no limit is full, but no dial has succeeded in that time; check the server and the network"
}

// causes says why a limit is full, where that is more than plain demand.
func (k *caller) causes(o *sched.Obstacle) string {
	var text string
	if o.Server.LoginTime > 0 {
		text += fmt.Sprintf("; %d logins are under way, and each takes about %v", o.Server.Logins, o.Server.LoginTime.Round(time.Millisecond/10))
	}
	if o.Server.MoveHint != "" {
		text += "; " + o.Server.MoveHint + " would save most logins"
	}
	if o.Nested {
		text += "; callers who hold one connection are waiting for another, so use the transaction or connection that they have"
	}
	if o.Outranked && o.Kind != sched.NoLimit && !o.Paused {
		text += fmt.Sprintf("; class %q waits behind one of a higher Priority", k.class)
	}
	return text + slowness(o.Server)
}

func slowness(s sched.ServerState) string {
	if s.Slow == 0 {
		return ""
	}
	return fmt.Sprintf("; the server is slow, and took %v to answer a ping", s.Slow.Round(time.Millisecond))
}

// withHandleLimit adds the limit of a caller's *sql.DB to a timeout at a lower MaxOpen. Whoever has
// raised SetMaxOpenConns would not expect another limit beneath it.
func (r *Registry) withHandleLimit(err *timeoutError, conns int) error {
	if err.atMaxOpen == nil || conns <= err.maxOpen {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	err.atMaxOpen.handleLimit = conns
	text := fmt.Sprintf("%s; SetMaxOpenConns(%d) cannot raise MaxOpen, so set pool_max_open or Options.MaxOpen too", err.text, conns)
	return &timeoutError{text: text, causes: err.causes}
}
