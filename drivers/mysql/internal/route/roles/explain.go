package roles

import (
	"fmt"
	"strings"
	"time"
)

// Status is what an operator is shown of a host.
type Status struct {
	Role     string
	Lag      time.Duration // in whole seconds
	LagKnown bool
}

// Status describes host i to callers who want w.
func (t *Table) Status(i int, w Want, now time.Time) Status {
	h := &t.hosts[i]
	switch writer := t.Writer(w); {
	case h.state == down:
		return Status{Role: "down"}
	case h.silent:
		return Status{Role: "silent"}
	case h.bar == Paused && i == writer: // It keeps its role, so no alert for a lost primary fires.
		return Status{Role: "primary", LagKnown: true}
	case h.bar == Paused:
		return Status{Role: "paused"}
	case h.state != up:
		return Status{Role: "unknown"}
	case h.Writable && writer != None && h.sameServer(&t.hosts[writer]):
		return Status{Role: "primary", LagKnown: true}
	case h.Writable:
		return Status{Role: "writable"}
	case !t.Current(i, now):
		return Status{Role: "unknown"}
	}

	lag, known := t.lag(h, now)
	s := Status{Role: "replica", LagKnown: known}
	if known {
		s.Lag = lag.Truncate(time.Second)
	}
	switch {
	case h.Replication == Stopped:
		s.Role = "stopped"
	case lag > w.MaxLag:
		s.Role = "lagging"
	}
	return s
}

// Describe gives each host's state, as in "a:3306 is writable, b:3306 is read-only and 2s behind".
func (t *Table) Describe(now time.Time) string {
	states := make([]string, len(t.hosts))
	for i := range states {
		states[i] = t.hosts[i].name + " " + t.describe(i, now)
	}
	return strings.Join(states, ", ")
}

func (t *Table) describe(i int, now time.Time) string {
	h := &t.hosts[i]
	switch {
	case h.state == down:
		return "is down (" + h.trouble + ")"
	case h.bar == Paused:
		return "is paused"
	case h.bar == Blocked:
		return "is blocked"
	case h.silent:
		return "does not answer"
	case h.state == unread:
		return "could not be asked (" + h.trouble + ")"
	case h.state == unasked:
		return "has not answered yet"
	case h.Writable:
		return "is writable"
	case !t.Current(i, now):
		return fmt.Sprintf("was read-only %v ago, and could not be asked since", now.Sub(h.At).Round(time.Second))
	case h.Replication == Stopped:
		return "is read-only and does not replicate"
	}
	switch lag, _ := t.lag(h, now); {
	case lag == Endless:
		return "is read-only and behind by an unknown time"
	case lag >= time.Second:
		return fmt.Sprintf("is read-only and %v behind", lag.Round(time.Second))
	}
	return "is read-only"
}

// Explain says what a caller who timed out was waiting for, what each host's state is, and
// what would help.
func (t *Table) Explain(w Want, now time.Time) string {
	wanted, advice := "a primary", t.adviseWriter(w)
	switch w.Target {
	case Replica:
		wanted, advice = "a replica", t.adviseReader(w, now)
	case PreferReplica:
		wanted = "a replica or a primary"
	case Any:
		wanted = "a healthy host"
	}
	return fmt.Sprintf("%s: %s; %s", wanted, t.Describe(now), advice)
}

const (
	adviseResume  = "call Registry.Resume"
	adviseNetwork = "check the servers and the network"
	adviseAccount = "give pconn an account that each host lets in"
)

func (t *Table) adviseWriter(w Want) string {
	if writer := t.Writer(w); writer != None {
		switch h := &t.hosts[writer]; {
		case h.bar == Paused:
			return adviseResume + ", or promote a host that is read-only now"
		case h.readOnly():
			return "no host is known to have the writes that ReadAfter asks for; make one writable"
		case !h.takesWrites(), t.writableHas(h, w.After):
			return adviseNetwork
		case t.primary != None && !t.hosts[t.primary].takesWrites():
			return "ReadAfter needs the primary; " + t.adviseOnUnknownHosts()
		}
	}
	severalWritable := t.SomeWritable() && t.only((*host).takesWrites) == None
	switch {
	case t.SomeWritable() && !severalWritable, w.Target == Any && t.SomePending():
		return "the first choice waits up to PingTimeout for every host to answer; allow more time, or lower PingTimeout"
	case severalWritable && t.galera():
		return "every node of a Galera cluster takes writes, so set target=any"
	case severalWritable, !t.some(func(h *host) bool { return !h.readOnly() }):
		return "make exactly one host writable"
	}
	return t.adviseOnUnknownHosts()
}

func (t *Table) adviseReader(w Want, now time.Time) string {
	anyTime := w
	anyTime.After = time.Time{}
	_, fitOtherwise := t.Best(anyTime, now)
	switch {
	case fitOtherwise != 0 && !w.After.IsZero():
		return "no replica is known to have the writes that ReadAfter asks for; use target=prefer-replica, which then takes the primary"
	case fitOtherwise != 0:
		return adviseNetwork
	case t.galera() && !t.some((*host).readOnly):
		return "every node of a Galera cluster takes writes, so set target=any"
	case t.some(func(h *host) bool { return h.readOnly() && now.Before(h.staleAt) }):
		return "mend the replication, or raise MaxLag"
	case !t.some(func(h *host) bool { return !h.takesWrites() }):
		return "list a replica, or set target=prefer-replica"
	}
	return t.adviseOnUnknownHosts()
}

// adviseOnUnknownHosts is for when the host that the caller needs may be one that cannot be read.
func (t *Table) adviseOnUnknownHosts() string {
	switch {
	case t.SomePaused():
		return adviseResume
	case t.some(func(h *host) bool { return h.bar == Blocked }):
		return "call Registry.Unblock"
	case t.some(func(h *host) bool { return h.state == unread }):
		return adviseAccount
	}
	return adviseNetwork
}
