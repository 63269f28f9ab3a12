package status

import (
	"errors"
	"fmt"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/inspect"
	"github.com/pconn/pconn/pool"
)

// action reads its arguments, and works out what it would do. It changes nothing.
type action func(reg *pool.Registry, body []byte) (*plan, error)

var actions = map[string]action{
	"cap":      taking(planCap),
	"uncap":    taking(planUncap),
	"block":    taking(planBlock),
	"unblock":  taking(planUnblock),
	"retire":   taking(planRetire),
	"kill":     taking(planKill),
	"offboard": taking(planOffboard),

	"pause":        taking(planPause),
	"resume":       taking(planResume),
	"server-limit": taking(planServerLimit),

	"max-conns":            taking(maxConns.plan),
	"max-conns-per-server": taking(maxConnsPerServer.plan),
	"max-dials-per-server": taking(maxDialsPerServer.plan),
	"max-waiters":          taking(maxWaiters.plan),
	"class":                taking(planClass),

	"lift": taking(planLift),
}

// taking makes an action whose arguments are an A.
func taking[A arguments](fill func(*plan, A) error) action {
	return func(reg *pool.Registry, body []byte) (*plan, error) {
		args, err := decode[A](body)
		if err != nil {
			return nil, err
		}
		p := &plan{options: args.common(), reg: reg, inspector: inspect.Of(reg), wait: defaultWait}
		p.fleet, p.fleetState = askFleet(reg)
		if p.Fleet && p.fleet == nil {
			return nil, errors.New("this process follows no fleet's rules; act on this process alone, or have the program call fleet.Follow")
		}
		if err := fill(p, args); err != nil {
			return nil, err
		}
		return p, p.checkScope()
	}
}

// checkScope checks the fields that say where an action holds, and for how long.
func (p *plan) checkScope() (err error) {
	if p.Fleet && p.rule == nil {
		return errors.New("this action exists only for one process; leave out the field “fleet”")
	}
	if p.Expires != nil {
		if !p.Fleet || !p.lasts {
			return errors.New("only a fleet's lasting rule can expire; leave out the field “expires_seconds”")
		}
		if *p.Expires < 1 || *p.Expires > maxExpiry.Seconds() {
			return fmt.Errorf("expires_seconds is %v; use 1 to %.0f, or leave it out for a rule that lasts until it is lifted", *p.Expires, maxExpiry.Seconds())
		}
	}
	if p.Fleet && !p.lifts {
		*p.rule, err = fleetrule.EnforcerOf(p.reg).Clean(*p.rule)
	}
	return err
}
