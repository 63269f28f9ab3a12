package roles

import "time"

// steadyAfter is how long a Galera node must have been synced before callers return to it.
const steadyAfter = 10 * time.Second

// choosePrimary changes the incumbent only when it must.
func (t *Table) choosePrimary(now time.Time) int {
	if t.primary == None {
		return t.elect((*host).takesWrites, now)
	}
	switch h := &t.hosts[t.primary]; {
	case h.state == down, h.readOnly():
		return t.elect((*host).takesWrites, now)
	case h.silent, h.bar != noBar:
		// It may well be the primary still, so it yields to nothing but a promotion.
		promoted := func(other *host) bool { return other.takesWrites() && !other.rival }
		if next := t.elect(promoted, now); next != None {
			return next
		}
	}
	return t.primary
}

// elect returns the one server that is fit, once the others have had their chance to answer.
func (t *Table) elect(fit func(*host) bool, now time.Time) int {
	if t.some(func(h *host) bool { return t.awaits(h, t.hadPrimary, now) }) {
		return None
	}
	return t.only(fit)
}

// awaits reports whether a choice waits for h. The first choice waits until h is silent.
// Later ones must not bring that wait back whenever a watch begins.
func (t *Table) awaits(h *host, chosenBefore bool, now time.Time) bool {
	return h.pending() && (!chosenBefore || t.starting(now))
}

// only returns the first name of the one server that is fit, or None.
func (t *Table) only(fit func(*host) bool) int {
	found := None
	for i := range t.hosts {
		switch h := &t.hosts[i]; {
		case !fit(h):
		case found == None:
			found = i
		case !h.sameServer(&t.hosts[found]):
			return None
		}
	}
	return found
}

// markRivals notes the hosts that the primary has since been seen writable beside.
func (t *Table) markRivals() {
	if t.primary == None || !t.hosts[t.primary].takesWrites() {
		return
	}
	primary := &t.hosts[t.primary]
	for i := range t.hosts {
		h := &t.hosts[i]
		seenBeside := h.takesWrites() && h.writableSince.Before(primary.At)
		h.rival = !h.sameServer(primary) && (h.rival || seenBeside)
	}
}

func (t *Table) galera() bool { return t.some(func(h *host) bool { return h.Galera != NotGalera }) }

// chooseAny returns the host of target=any.
func (t *Table) chooseAny(now time.Time) int {
	if t.anyHost != None && t.hosts[t.anyHost].pending() {
		return t.anyHost
	}
	steady := func(h *host) bool {
		return h.synced() && !h.syncedSince.IsZero() && now.Sub(h.syncedSince) >= steadyAfter
	}
	galera := t.galera()
	for _, fit := range [...]func(*host) bool{steady, (*host).synced, (*host).takesWrites, (*host).healthy} {
		// Writers on two Galera nodes conflict, so all processes must come to the same choice.
		// There it depends on neither the incumbent nor the order in which the list is written.
		if !galera && t.anyHost != None && fit(&t.hosts[t.anyHost]) {
			return t.anyHost
		}
		if !t.some(fit) {
			continue
		}
		for i := range t.hosts {
			if galera {
				i = t.sorted[i]
			}
			if t.awaits(&t.hosts[i], t.hadAny, now) {
				return None
			}
			if fit(&t.hosts[i]) {
				return i
			}
		}
	}
	if t.anyHost != None && t.hosts[t.anyHost].state == down {
		return None
	}
	return t.anyHost
}
