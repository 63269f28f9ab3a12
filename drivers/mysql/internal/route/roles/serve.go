package roles

import "time"

// Target is the kind of host that a caller wants. The values are those of the public constants.
type Target int

// The targets.
const (
	Primary Target = iota + 1
	Replica
	PreferReplica
	Any
)

// WantsReplica reports whether replicas come first.
func (t Target) WantsReplica() bool { return t == Replica || t == PreferReplica }

// Hosts is a set of indexes.
type Hosts uint32

// Only returns the set of host i alone, which for None is empty.
func Only(i int) Hosts {
	if i == None {
		return 0
	}
	return 1 << i
}

// Has reports whether host i is in the set.
func (s Hosts) Has(i int) bool { return s&Only(i) != 0 }

// Want is all that a caller asks of a host.
type Want struct {
	Target Target
	MaxLag time.Duration
	// WritesToAny says that the caller's source has the target Any. That host then stands in
	// for the primary under PreferReplica.
	WritesToAny bool
	// After, unless it is zero, asks for a host that has all that was committed before then.
	After time.Time
	// Avoid are the hosts to take last, and Exclude those not to take at all.
	Avoid, Exclude Hosts
}

// rank says how well a host suits a caller. The lowest is the best.
type rank int

const (
	ideal   rank = iota
	standIn      // the primary, for a caller who prefers a replica
	lateIdeal
	lateStandIn
	avoided
	unfit
)

// Best returns the hosts that suit w best, and all those that may serve it.
func (t *Table) Best(w Want, now time.Time) (best, fit Hosts) {
	lowest := unfit
	for i := range t.hosts {
		r := t.rank(i, w, now)
		if r == unfit {
			continue
		}
		fit |= Only(i)
		if r < lowest {
			lowest, best = r, 0
		}
		if r == lowest {
			best |= Only(i)
		}
	}
	return best, fit
}

func (t *Table) rank(i int, w Want, now time.Time) rank {
	prompt, late := ideal, lateIdeal
	switch {
	case w.Exclude.Has(i):
		return unfit
	case w.Target.WantsReplica() && t.servesAsReplica(i, w, now):
	case !t.servesAsWriter(i, w):
		return unfit
	case w.Target == PreferReplica:
		if t.awaitsReplica(w, now) {
			return unfit
		}
		prompt, late = standIn, lateStandIn
	}
	switch {
	case w.Avoid.Has(i):
		return avoided
	case t.hosts[i].late:
		return late
	}
	return prompt
}

func (t *Table) servesAsReplica(i int, w Want, now time.Time) bool {
	h := &t.hosts[i]
	if !h.follows() || !t.Current(i, now) {
		return false
	}
	lag, _ := t.lag(h, now)
	return lag <= w.MaxLag && t.has(h, w.After)
}

// Writer returns the host that takes the caller's writes, if its target allows that one, or None.
func (t *Table) Writer(w Want) int {
	allNodesWrite := t.primary == None && t.galera()
	anyStandsIn := w.WritesToAny || allNodesWrite
	switch {
	case w.Target == Replica:
		return None
	case w.Target == Any, w.Target == PreferReplica && anyStandsIn:
		return t.anyHost
	}
	return t.primary
}

func (t *Table) servesAsWriter(i int, w Want) bool {
	h := &t.hosts[i]
	if i != t.Writer(w) || !h.keepsRole() {
		return false
	}
	if h.Writable {
		return t.writableHas(h, w.After)
	}
	return w.Target == Any && t.has(h, w.After)
}

// writableHas reports whether a writable host has all that was committed before that time.
// Taking writes does not show that: it may be an old primary, with old data.
func (t *Table) writableHas(h *host, before time.Time) bool {
	isPrimary := t.primary != None && h.sameServer(&t.hosts[t.primary])
	isGaleraNode := h.Galera != NotGalera
	proven := h.Run != "" && t.has(h, before) // A proof holds only for the server that was read.
	return before.IsZero() || isPrimary || isGaleraNode || proven
}

// awaitsReplica keeps a watch's first reads off the primary, while a replica may yet prove fit.
func (t *Table) awaitsReplica(w Want, now time.Time) bool {
	hasOwnReasons := !w.After.IsZero() || w.Avoid != 0
	if hasOwnReasons || !t.starting(now) {
		return false
	}
	return t.some(func(h *host) bool { return h.pending() || h.follows() })
}

// Connection is what a connection knows of the server that it leads to.
type Connection struct {
	Run        string // as in Reading
	LoggedInAt time.Time
	ReadOnly   bool // at the login
}

// Trust says whether a connection leads where its host's reading does. A name may move, or
// lead to several servers.
type Trust int

const (
	// Trusted connections serve the caller.
	Trusted Trust = iota
	// Outdated connections lead to where the name led earlier.
	Outdated
	// Astray connections lead to a server that was not read, and the caller cannot take that risk.
	Astray
	// Anonymous connections do not know their server, and the caller cannot take that risk.
	Anonymous
)

// Trust judges a connection to host i.
func (t *Table) Trust(i int, c Connection, w Want) Trust {
	h := &t.hosts[i]
	elsewhere := differ(c.Run, h.Run)
	needsProof := !w.After.IsZero()
	wouldRefuseWrites := h.Writable && c.ReadOnly
	unnamed := c.Run == "" || h.Run == ""
	switch {
	case elsewhere && c.LoggedInAt.Before(h.movedAt):
		return Outdated
	case elsewhere && (needsProof || wouldRefuseWrites):
		return Astray
	case needsProof && !h.Writable && unnamed:
		return Anonymous
	}
	return Trusted
}
