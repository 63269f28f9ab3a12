package status

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/inspect"
	"github.com/pconn/pconn/pool"
)

// plan is an action that has been checked and put into words, but not yet carried out. The
// question of a dry run and the answer afterwards are both made from it.
type plan struct {
	options
	reg        *pool.Registry
	inspector  inspect.Inspector
	fleet      fleetrule.Fleet // or nil
	fleetState fleetrule.State

	verb   verb
	object string // as in "the cap on user “acme” from 8 to 4 sockets"
	before string // the old value
	lasts  bool   // It leaves a rule or a setting behind.
	pools  *int   // how many it reaches, if it has a target

	unmatched string // says that nothing has the target's name
	pointless string // says why there is nothing to do
	remarks   []string
	hasCaveat bool   // One of the remarks is a warning.
	onSuccess string // is said only after it has succeeded

	wait   time.Duration
	apply  func(context.Context) error // carries it out in this process alone
	rule   *fleetrule.Rule             // is what the fleet gets instead; nil if it has no such form
	lifts  bool                        // The rule is to be lifted, not set.
	review func()                      // adds the remarks that can be made only afterwards, or is nil
}

// verb is what an action does, in a question and in an answer.
type verb struct{ do, did string }

var (
	toChange = verb{"Change", "Changed"}
	toLift   = verb{"Lift", "Lifted"}
)

// answer is the JSON of an action. It has either an Error or a Message.
type answer struct {
	Message   string `json:"message,omitempty"`
	Error     string `json:"error,omitempty"`
	Matched   *bool  `json:"matched,omitempty"`
	Changed   *bool  `json:"changed,omitempty"`
	Pools     *int   `json:"pools,omitempty"`
	Processes int    `json:"processes,omitempty"`
	Warning   bool   `json:"warning,omitempty"`
	State     string `json:"state,omitempty"`
}

func (p *plan) remark(format string, args ...any) {
	p.remarks = append(p.remarks, fmt.Sprintf(format, args...))
}

func (p *plan) warn(format string, args ...any) {
	p.remark(format, args...)
	p.hasCaveat = true
}

// nothingToLift marks a plan to lift a rule that does not exist.
func (p *plan) nothingToLift(rule string) {
	owner := "This process"
	if p.Fleet {
		owner = "The fleet"
	}
	p.pointless = fmt.Sprintf("%s has no %s.", owner, rule)
	p.unmatched = p.pointless
}

// fleetHas tells whether the fleet has a rule with that kind and target.
func (p *plan) fleetHas(rule fleetrule.Rule) bool { return hasRule(p.fleetState.Rules, rule) }

// otherOwner names whichever of the fleet and the process the action is not for.
func (p *plan) otherOwner() string {
	if p.Fleet {
		return "This process's own"
	}
	return "The fleet's"
}

// state stands for what the question said of the present, so that an answer to it can be
// refused once that has changed.
func (p *plan) state() string {
	text := p.before
	if !p.Fleet {
		text += " " + runOf(p.inspector.Facts())
	}
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// question answers a dry run.
func (p *plan) question() answer {
	where := "in this process"
	switch {
	case p.Fleet && p.lasts:
		where = "in all processes, " + p.lifetime()
	case p.Fleet:
		where = "in all processes"
	case p.lasts:
		where = "in this process alone, until it restarts"
	}
	a := p.answer(fmt.Sprintf("%s %s, %s?", p.verb.do, p.object, where), "reaches", "")
	a.State = p.state()
	return a
}

func (p *plan) lifetime() string {
	if p.Expires == nil {
		return "until it is lifted"
	}
	return "for " + duration(*p.Expires)
}

// carryOut does not use the request's context: an Offboard would kill the leases as soon as
// the operator closed the page.
func (p *plan) carryOut(operator string) (answer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), p.wait)
	defer cancel()
	if p.Fleet {
		return p.carryOutInFleet(ctx, operator)
	}
	if err := p.apply(ctx); err != nil {
		return answer{}, err
	}
	return p.result("in this process"), nil
}

// result answers an action that has succeeded.
func (p *plan) result(where string) answer {
	if p.review != nil {
		p.review()
	}
	return p.answer(fmt.Sprintf("%s %s, %s.", p.verb.did, p.object, where), "reached", p.onSuccess)
}

func (p *plan) carryOutInFleet(ctx context.Context, operator string) (answer, error) {
	rule, send := *p.rule, p.fleet.Set
	rule.By = operator
	if p.lifts {
		send = p.fleet.Lift
	}
	if p.Expires != nil {
		rule.Expires = time.Now().Add(fromSeconds(*p.Expires))
	}
	processes, err := send(ctx, rule)
	switch {
	case errors.Is(err, fleetrule.ErrNoRule):
		p.nothingToLift("such rule")
	case errors.Is(err, fleetrule.ErrLagging):
		return answer{}, reworded{inPlainWords(err) + ". " + p.adviceOnLag(), err}
	case errors.Is(err, fleetrule.ErrUnreachable), errors.Is(err, context.DeadlineExceeded):
		return answer{}, reworded{fmt.Sprintf("%s. Look at the fleet's rules. If the change cannot wait, act on this process alone",
			inPlainWords(err)), fleetrule.ErrUnreachable}
	case err != nil:
		return answer{}, err
	case p.lifts: // The rule was there, even if this process had not yet heard of it.
		p.pointless, p.unmatched = "", ""
	}
	where := "in " + count(processes, "process")
	if p.lasts {
		where += ", " + p.lifetime()
	}
	a := p.result(where)
	a.Processes = processes
	return a, nil
}

func (p *plan) adviceOnLag() string {
	if p.rule.Kind == fleetrule.Pause && !p.lifts {
		return "Do not restart the server yet"
	}
	return "The page lists the processes that lag"
}

func (p *plan) answer(headline, reach, ending string) answer {
	sentences := []string{headline}
	switch {
	case p.pointless != "":
		sentences, ending = []string{"Nothing to do.", p.pointless}, ""
	case p.unmatched != "":
		sentences, ending = []string{p.unmatched, headline}, ""
	case p.pools != nil && p.Fleet:
		sentences = append(sentences, fmt.Sprintf("It %s %s in this one.", reach, count(*p.pools, "pool")))
	case p.pools != nil:
		sentences = append(sentences, fmt.Sprintf("It %s %s.", reach, count(*p.pools, "pool")))
	}
	sentences = append(append(sentences, p.remarks...), ending)
	matched, changed := p.unmatched == "", p.pointless == ""
	return answer{
		Message: strings.TrimSpace(strings.Join(sentences, " ")),
		Matched: &matched, Changed: &changed, Pools: p.pools, Warning: p.hasCaveat || !matched || !changed,
	}
}

// reworded is an error in the page's own words. Its cause decides the status code.
type reworded struct {
	text  string
	cause error
}

func (e reworded) Error() string { return e.text }
func (e reworded) Unwrap() error { return e.cause }

// inPlainWords returns an error's text without its prefix, and its names without backslashes.
func inPlainWords(err error) string {
	if own, ok := errors.AsType[reworded](err); ok {
		return own.text
	}
	return requote(strings.TrimPrefix(strings.ReplaceAll(err.Error(), "\npconn: ", "; "), "pconn: "))
}
