// Package gtid reads and compares the sets of transactions that MySQL and MariaDB servers have.
package gtid

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Set holds the numbers of transactions, by their origin: on MySQL a UUID with an optional
// tag, and on MariaDB a domain. Nil stands for a server that does not number its transactions.
type Set map[string]history

// history is what a server has from one origin.
type history struct {
	spans
	// server is the id of the MariaDB server that wrote the last transaction. After a failover,
	// two servers may have given one number to different transactions. It is empty on MySQL.
	server string
	// confirmed means that a later position of the primary names that server too.
	confirmed bool
}

func (h history) last() uint64 { return h.spans[len(h.spans)-1].last }

func (h history) equal(other history) bool {
	return h.server == other.server && slices.Equal(h.spans, other.spans)
}

// fits reports whether h is of the same line of transactions as goal. Neither may be empty.
func (h history) fits(goal history) bool {
	passedIt := h.confirmed && h.last() > goal.last()
	return h.server == goal.server || passedIt
}

// spans are in order, and neither overlap nor touch.
type spans []span

// span includes both its ends.
type span struct{ first, last uint64 }

// ParseMySQL reads a value of gtid_executed, such as "uuid:1-5:8,uuid2:1:tag:1-3". It
// returns nil for any other text.
func ParseMySQL(text string) Set {
	set := Set{}
	for entry := range entries(text) {
		uuid, rest, _ := strings.Cut(entry, ":")
		origin := uuid
		for part := range strings.SplitSeq(rest, ":") {
			if part == "" {
				return nil
			}
			if isTag := part[0] < '0' || part[0] > '9'; isTag {
				origin = uuid + ":" + part
				continue
			}
			first, last, isRange := strings.Cut(part, "-")
			if !isRange {
				last = first
			}
			if !set.add(origin, "", first, last) {
				return nil
			}
		}
	}
	return set.normalized()
}

// ParseMariaDB reads a position such as "0-1-57,1-2-3", which gives the last transaction of
// each domain. It returns nil for any other text.
func ParseMariaDB(text string) Set {
	set := Set{}
	for entry := range entries(text) {
		parts := strings.Split(entry, "-")
		if len(parts) != 3 || !set.add(parts[0], parts[1], "0", parts[2]) {
			return nil
		}
	}
	return set.normalized()
}

func entries(text string) func(yield func(string) bool) {
	return strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return r == ',' || r <= ' ' })
}

func (s Set) add(origin, server, firstText, lastText string) (ok bool) {
	first, firstErr := strconv.ParseUint(firstText, 10, 64)
	last, lastErr := strconv.ParseUint(lastText, 10, 64)
	if firstErr != nil || lastErr != nil || first > last {
		return false
	}
	s[origin] = history{spans: append(s[origin].spans, span{first, last}), server: server}
	return true
}

func (s Set) normalized() Set {
	for origin, own := range s {
		all := own.spans
		slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.first, b.first) })
		joined := all[:1]
		for _, next := range all[1:] {
			previous := &joined[len(joined)-1]
			if next.first <= previous.last || next.first-previous.last == 1 {
				previous.last = max(previous.last, next.last)
			} else {
				joined = append(joined, next)
			}
		}
		own.spans = joined
		s[origin] = own
	}
	return s
}

// Equal reports whether both hold the same transactions.
func (s Set) Equal(other Set) bool { return maps.EqualFunc(s, other, history.equal) }

// HeldAgainst returns s with what a position of the primary shows about it, for use in
// [Set.Reached] with earlier positions. The positions are to come newest first.
//
// On MariaDB, a higher number from another server proves nothing by itself. It does once the
// primary has that server's transactions too, unless it has another's under that very number.
func (s Set) HeldAgainst(primary Set) Set {
	for origin, own := range s {
		theirs := primary[origin]
		if own.server == "" || theirs.server == "" {
			continue
		}
		stillConfirmed := own.confirmed && own.last() != theirs.last()
		if confirmed := own.server == theirs.server || stillConfirmed; confirmed != own.confirmed {
			own.confirmed = confirmed
			s = s.with(origin, own)
		}
	}
	return s
}

// WithApplied returns the position s of a promoted MariaDB server, with what it had applied as
// a replica. Without log_slave_updates, a domain shows that only after the server's next write
// there. So this holds for the domains that are as they were at the promotion.
func (s Set) WithApplied(applied, atPromotion Set) Set {
	for origin, own := range s {
		earlier := applied[origin]
		unwritten := own.equal(atPromotion[origin])
		if earlier.server != "" && unwritten && earlier.last() > own.last() {
			s = s.with(origin, earlier)
		}
	}
	return s
}

// with returns a copy, since sets are shared.
func (s Set) with(origin string, h history) Set {
	s = maps.Clone(s)
	s[origin] = h
	return s
}

// Reached reports whether a replica that has s has caught up with a primary that had goal.
//
// A replica that was seeded from a dump may have the oldest data without its numbers. So it
// is excused old transactions, if it has applied later ones. Old are those that the primary
// had when it was first read.
func (s Set) Reached(goal, old Set) bool {
	for origin, wanted := range goal {
		own := s[origin].spans
		if len(own) > 0 && !s[origin].fits(wanted) {
			return false
		}
		missing := wanted.minus(own)
		if len(missing) == 0 {
			continue
		}
		allOld := len(missing.minus(old[origin].spans)) == 0
		hasLater := len(own) > 0 && own[0].first > missing[len(missing)-1].last
		if len(own) == 0 {
			// The replica has nothing from this origin, so a later transaction must come from
			// another. It is enough that the goal has a new one: new transactions are never
			// excused, so this loop returns false if the replica lacks it.
			hasLater = goal.exceeds(old)
		}
		if !allOld || !hasLater {
			return false
		}
	}
	return true
}

// exceeds reports whether s has a transaction that the other lacks.
func (s Set) exceeds(other Set) bool {
	for origin, own := range s {
		if len(own.minus(other[origin].spans)) > 0 {
			return true
		}
	}
	return false
}

func (s spans) minus(other spans) (rest spans) {
	for _, left := range s {
		for len(other) > 0 && other[0].last < left.first {
			other = other[1:]
		}
		covered := false
		for _, cut := range other {
			if cut.first > left.last {
				break
			}
			if cut.first > left.first {
				rest = append(rest, span{left.first, cut.first - 1})
			}
			if covered = cut.last >= left.last; covered {
				break
			}
			left.first = cut.last + 1
		}
		if !covered {
			rest = append(rest, left)
		}
	}
	return rest
}
