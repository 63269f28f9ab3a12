package pool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/pconn/pconn/pool/internal/sched"
)

// Class is a kind of work, across all keys. Its numbers are sockets in use, and hold on each
// server. Callers who name no class are in the one called "default".
type Class struct {
	// Max is the most that its callers may hold. By default there is no limit.
	Max int
	// Reserved is how many no other class can take. By default none.
	Reserved int
	// Priority orders the classes that wait: the higher is always served first. It lies
	// within a million of the default, which is 0.
	Priority int
}

const (
	defaultClass = "default"
	maxClasses   = 64
	maxClassName = 64
)

// namedClass keeps its place for good, since the scheduler knows it by that.
type namedClass struct {
	name string
	// Class is in force: the fleet's, or else the program's own, or else the zero value.
	Class
	own, ofFleet *Class
}

func (c *namedClass) isDefined() bool {
	return c.name == defaultClass || c.own != nil || c.ofFleet != nil
}

type classKey struct{}

// classesInContexts spares checkouts the search of their context until it can find something.
var classesInContexts atomic.Bool

// WithClass returns a context whose checkouts are in that class, whatever their
// [Options.Class]. They fail unless [Registry.SetClass] has defined it.
func WithClass(ctx context.Context, name string) context.Context {
	if !classesInContexts.Load() {
		classesInContexts.Store(true)
	}
	return context.WithValue(ctx, classKey{}, strings.TrimSpace(name))
}

func classOf(ctx context.Context) (name string) {
	if classesInContexts.Load() {
		name, _ = ctx.Value(classKey{}).(string)
	}
	return name
}

// SetClass defines a class or changes it. Callers who hold more than it now allows keep
// their connections. There can be 64 classes, and their reserves must fit every budget.
// While a fleet's rule sets the class, that one applies instead.
func (r *Registry) SetClass(name string, c Class) error {
	var v validator
	if name, c = v.className(name), v.class(c); v.err != nil {
		return v.err
	}
	r.lock()
	defer r.unlock()
	classes, err := r.classesWithLocked(name, func(named *namedClass) { named.own = &c })
	if err != nil {
		return err
	}
	return r.changeLimitsLocked(assignment(&r.classes, classes))
}

// classesWithLocked returns a copy of the classes in which one is changed, or added.
func (r *Registry) classesWithLocked(name string, change func(*namedClass)) ([]namedClass, error) {
	classes := slices.Clone(r.classes)
	i := slices.IndexFunc(classes, func(other namedClass) bool { return other.name == name })
	if i < 0 {
		if len(classes) == maxClasses {
			return nil, fmt.Errorf("pconn: there are %d classes already; use one of them", maxClasses)
		}
		i, classes = len(classes), append(classes, namedClass{name: name})
	}
	c := &classes[i]
	change(c)
	c.Class = *cmp.Or(c.ofFleet, c.own, new(Class))
	return classes, nil
}

func (v *validator) class(c Class) Class {
	if most := v.count("the class's Max", c.Max, noLimit); c.Reserved < 0 || c.Reserved > most {
		v.fail("the class's Reserved is %d; use a count from 0 to its Max", c.Reserved)
	}
	if c.Priority < -sched.MaxPriority || c.Priority > sched.MaxPriority {
		v.fail("the class's Priority is %d; use one from %d to %d", c.Priority, -sched.MaxPriority, sched.MaxPriority)
	}
	c.Max = max(c.Max, 0)
	return c
}

func (v *validator) className(name string) string {
	name = strings.TrimSpace(name)
	if name == "" || len(name) > maxClassName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		v.fail("a class's name must be printable text of 1 to %d bytes", maxClassName)
	}
	return name
}

// classIndexLocked returns the number by which the scheduler knows a class.
func (r *Registry) classIndexLocked(name string) (int, error) {
	for i, c := range r.classes {
		if c.name == name {
			return i, nil
		}
	}
	var known []string
	for _, c := range r.classes {
		if c.isDefined() {
			known = append(known, c.name)
		}
	}
	return 0, fmt.Errorf("pconn: unknown class %.64q; define it with Registry.SetClass, or use one of %q", name, known)
}

func (r *Registry) reservedLocked() (sockets int) {
	for _, c := range r.classes {
		sockets = min(sockets+c.Reserved, noLimit)
	}
	return sockets
}

// checkReservesLocked returns an error if the classes reserve more than some budget has.
func (r *Registry) checkReservesLocked() error {
	reserved := r.reservedLocked()
	limit, name := r.maxConns, "the process"
	consider := func(sockets int, of string) {
		if sockets < limit {
			limit, name = sockets, of
		}
	}
	if r.serverLimit > 0 {
		consider(r.serverLimit, "each server")
	} else if len(r.servers) == 0 {
		consider(defaultServerLimit, "each server")
	}
	for _, s := range r.servers {
		consider(s.configuredLocked(), s.name)
	}
	if reserved > limit {
		return fmt.Errorf("pconn: the classes would reserve %d sockets, and the budget of %s is %d; lower Reserved or raise that budget first", reserved, name, limit)
	}
	return nil
}
