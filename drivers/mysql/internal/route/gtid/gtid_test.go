package gtid

import (
	"strings"
	"testing"
)

func TestWhetherAReplicaHasReachedAMark(t *testing.T) {
	for _, c := range []struct {
		name, replica, goal, old string
		want                     bool
	}{
		{"the same", "a:1-5", "A:1-5", "a:1-5", true},
		{"nothing yet on either", "", "", "", true},
		{"one behind", "a:1-4", "a:1-5", "a:1-5", false},
		{"empty", "", "a:1-5", "a:1-5", false},
		{"a gap, as parallel appliers leave", "a:1-3:5-9", "a:1-9", "a:1-8", false},
		{"an errant transaction", "a:1-5,\nb:1", "a:1-5", "a:1-5", true},
		{"does not make up for a missing one", "a:1-4,b:1", "a:1-5", "a:1-5", false},
		{"tags count apart", "a:1-5:t:1", "a:1-5:t:1-2", "a:1-5:t:1", false},
		{"a new origin", "a:1-6", "a:1-6,b:1", "a:1-5", false},
		{"seeded, and caught up", "a:4-9", "a:1-9", "a:1-9", true},
		{"seeded, and behind", "a:4-8", "a:1-9", "a:1-9", false},
		{"seeded after an old primary", "b:1-9", "a:1-5,b:1-9", "a:1-5,b:1-8", true},
		{"which takes a write to tell", "b:1-9", "a:1-5,b:1-9", "a:1-5,b:1-9", false},
		{"a new transaction is never excused", "a:1-5,b:2", "a:1-5,b:1-2", "a:1-5", false},
	} {
		if got := ParseMySQL(c.replica).Reached(ParseMySQL(c.goal), ParseMySQL(c.old)); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}

func TestMariaDBComparesEachDomain(t *testing.T) {
	goal, old := ParseMariaDB("0-1-57,1-1-3"), ParseMariaDB("0-1-50,1-1-3")
	for replica, want := range map[string]bool{"0-1-57,1-1-3": true, "1-1-4,0-1-58": true, "1-1-4,0-2-58": false, "0-1-56,1-1-3": false, "0-1-57,1-1-2": false, "": false} {
		if got := ParseMariaDB(replica).Reached(goal, old); got != want {
			t.Errorf("%q: got %v", replica, got)
		}
	}
}

func TestOtherTextIsNoSet(t *testing.T) {
	for text := range strings.FieldsSeq("a a: a:5-1 a:1- a:1-99999999999999999999 0-1 0-1-x") {
		if ParseMySQL(text) != nil || ParseMariaDB(text) != nil {
			t.Errorf("%q has passed for a set", text)
		}
	}
}

func FuzzReached(f *testing.F) {
	f.Add("a:1-3:5-9:t:4,b:18446744073709551615", "a:2-7")
	f.Fuzz(func(t *testing.T, one, other string) {
		ParseMariaDB(one).HeldAgainst(ParseMariaDB(other)).Reached(ParseMariaDB(other), nil)
		replica, goal := ParseMySQL(one), ParseMySQL(other)
		if replica == nil || goal == nil {
			return
		}
		both := ParseMySQL(one + "," + other)
		if !both.Reached(goal, nil) || replica.Reached(goal, nil) != replica.Equal(both) {
			t.Errorf("%v and %v disagree with their union %v", replica, goal, both)
		}
	})
}
