package fleet

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/fleet/internal/rulebook"
	"github.com/pconn/pconn/internal/fleetrule"
)

const (
	// killLife is the age at which a Kill is skipped. The leases that it was meant for have ended by then.
	killLife = 10 * time.Second
	// maxWhy bounds each reason in a process's progress, in characters.
	maxWhy = 400
)

// applier makes a registry agree with a book. It belongs to the follower, but for [applier.known].
type applier struct {
	enforcer fleetrule.Enforcer
	log      *slog.Logger

	outcomes map[string]*outcome // of the book's entries, by ID
	drains   sync.WaitGroup
	drained  chan drainResult
	shown    atomic.Pointer[[]rulebook.Entry]
}

// outcome is what has become of one entry.
type outcome struct {
	entry     rulebook.Entry
	problem   string
	refused   bool               // by the registry, which may take it later
	stopDrain context.CancelFunc // nil unless work under the rule has yet to end
}

type drainResult struct {
	of  *outcome
	err error
}

func newApplier(enforcer fleetrule.Enforcer, log *slog.Logger) *applier {
	a := &applier{enforcer: enforcer, log: log, outcomes: map[string]*outcome{}, drained: make(chan drainResult)}
	a.show()
	return a
}

// skipActionsBefore keeps a process from repeating what was done before it came.
func (a *applier) skipActionsBefore(book *rulebook.Book, revision int64) {
	for _, entry := range book.Entries() {
		if entry.IsAction() && entry.Revision < revision {
			a.outcomes[entry.ID] = &outcome{entry: entry}
		}
	}
}

// apply imposes before it lifts, so that no caller slips between a rule and the one that follows it.
func (a *applier) apply(book *rulebook.Book) {
	entries := book.Entries()
	stored := make(map[string]bool, len(entries))
	for _, entry := range entries {
		stored[entry.ID] = true
		if o := a.outcomes[entry.ID]; o == nil || o.entry != entry {
			a.forget(entry.ID)
			a.outcomes[entry.ID] = &outcome{entry: entry}
			a.impose(a.outcomes[entry.ID])
		}
	}
	a.makeUpFor(book.TakeGaps())
	for id := range a.outcomes {
		if !stored[id] {
			a.forget(id)
		}
	}
	for _, id := range a.enforcer.InForce() { // Some may be left from an earlier Follow.
		if !stored[id] {
			a.enforcer.Lift(id)
			a.log.Info("pconn: a rule of the fleet's was lifted", "rule", id)
		}
	}
	for _, entry := range entries {
		if o := a.outcomes[entry.ID]; o.refused {
			a.impose(o)
		}
	}
	a.show()
}

func (a *applier) makeUpFor(gaps rulebook.Gaps) {
	if gaps.Hold || gaps.Retire {
		a.enforcer.ForgetRoutes(fleetrule.Match{})
	}
	if gaps.Retire {
		a.log.Warn("pconn: this process missed a Retire of its fleet's, so it retires all of its connections")
		a.enforcer.RetireAll()
	}
}

func (a *applier) impose(o *outcome) {
	rule := o.entry.Rule
	o.refused = false
	switch age := time.Since(rule.At); {
	case rule.Problem != "":
		a.fail(o, rule.Problem)
	case hasExpired(rule):
		a.enforcer.Lift(rule.ID) // It has replaced whatever was there.
		o.problem = "by this process's clock, it has expired"
	case rule.Kind == fleetrule.Kill && age > killLife:
		a.fail(o, fmt.Sprintf("it was skipped, since it was %v old by this process's clock", age.Round(time.Second)))
	default:
		a.enforce(o)
	}
}

func hasExpired(rule fleetrule.Rule) bool {
	return !rule.Expires.IsZero() && !time.Now().Before(rule.Expires)
}

func (a *applier) enforce(o *outcome) {
	rule := o.entry.Rule
	drain, err := a.enforcer.Impose(rule)
	if err != nil {
		o.refused = !rule.Kind.HappensOnce()
		a.fail(o, err.Error())
		return
	}
	o.problem = ""
	a.log.Info("pconn: this process applies a rule of its fleet's", "rule", rule.String(), "by", rule.By)
	if drain == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	o.stopDrain = cancel
	a.drains.Go(func() {
		result := drainResult{o, drain(ctx)}
		select {
		case a.drained <- result:
		case <-ctx.Done():
		}
	})
}

func (a *applier) fail(o *outcome, why string) {
	why = fmt.Sprintf("%.*s", maxWhy, strings.TrimPrefix(why, "pconn: "))
	if why != o.problem {
		o.problem = why
		a.log.Warn("pconn: this process could not apply a rule of its fleet's", "rule", o.entry.String(), "error", why)
	}
}

func (a *applier) noteDrained(result drainResult) {
	result.of.endDrain()
	if result.err != nil && a.outcomes[result.of.entry.ID] == result.of {
		a.fail(result.of, "new callers wait, but "+result.err.Error())
	}
}

func (o *outcome) endDrain() {
	if o.stopDrain != nil {
		o.stopDrain()
		o.stopDrain = nil
	}
}

func (a *applier) forget(id string) {
	if o := a.outcomes[id]; o != nil {
		o.endDrain()
		delete(a.outcomes, id)
	}
}

// stop gives up the drains. The rules stay in force.
func (a *applier) stop() {
	for _, o := range a.outcomes {
		o.endDrain()
	}
	a.drains.Wait()
}

func (a *applier) isDraining() bool {
	return slices.ContainsFunc(a.unfinished(), func(u rulebook.Unfinished) bool { return u.Draining })
}

func (a *applier) unfinished() (all []rulebook.Unfinished) {
	for _, o := range a.outcomes {
		switch {
		case o.stopDrain != nil:
			all = append(all, rulebook.Unfinished{Revision: o.entry.Revision, Why: "its work is still under way", Draining: true})
		case o.problem != "":
			all = append(all, rulebook.Unfinished{Revision: o.entry.Revision, Why: o.problem})
		}
	}
	slices.SortFunc(all, func(x, y rulebook.Unfinished) int {
		return cmp.Or(cmp.Compare(x.Revision, y.Revision), cmp.Compare(x.Why, y.Why))
	})
	return all
}

func (a *applier) show() {
	var entries []rulebook.Entry
	for _, o := range a.outcomes {
		entry := o.entry
		entry.Problem = o.problem
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, rulebook.OldestFirst)
	a.shown.Store(&entries)
}

// known returns the book's entries, each with its problem in this process. Any goroutine may call it.
func (a *applier) known() []rulebook.Entry { return *a.shown.Load() }
