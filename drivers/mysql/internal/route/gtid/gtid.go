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
type Set map[string]spans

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
			if !set.add(origin, first, last) {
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
		if len(parts) != 3 || !set.add(parts[0], "0", parts[2]) {
			return nil
		}
	}
	return set.normalized()
}

func entries(text string) func(yield func(string) bool) {
	return strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return r == ',' || r <= ' ' })
}

func (s Set) add(origin, firstText, lastText string) (ok bool) {
	first, firstErr := strconv.ParseUint(firstText, 10, 64)
	last, lastErr := strconv.ParseUint(lastText, 10, 64)
	if firstErr != nil || lastErr != nil || first > last {
		return false
	}
	s[origin] = append(s[origin], span{first, last})
	return true
}

func (s Set) normalized() Set {
	for origin, all := range s {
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
		s[origin] = joined
	}
	return s
}

// Equal reports whether both hold the same transactions.
func (s Set) Equal(other Set) bool { return maps.EqualFunc(s, other, slices.Equal) }

// Reached reports whether a replica that has s has caught up with a primary that had goal.
//
// A replica that was seeded from a dump may have the oldest data without its numbers. So it
// is excused old transactions, if it has applied later ones. Old are those that the primary
// had when it was first read.
func (s Set) Reached(goal, old Set) bool {
	for origin, wanted := range goal {
		own := s[origin]
		missing := wanted.minus(own)
		if len(missing) == 0 {
			continue
		}
		allOld := len(missing.minus(old[origin])) == 0
		hasLater := len(own) > 0 && own[0].first > missing[len(missing)-1].last
		if len(own) == 0 {
			// Whatever goal has beyond old is later, and the loop demands all of that.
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
		if len(own.minus(other[origin])) > 0 {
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
