package roles

import (
	"strings"
	"testing"
)

func TestAMariaDBPositionMustFitThePrimarysMarks(t *testing.T) {
	for _, c := range []struct{ name, before, after, want string }{
		{"caught up", "a=writable:0-2-100", "a=writable:0-2-103 b=replica:0-2-103", "b"},
		{"read later than the primary", "a=writable:0-2-100", "a=writable:0-2-103 b=replica:0-2-105", "b"},
		{"diverged", "a=writable:0-2-100", "a=writable:0-2-103 b=replica:0-3-105", "a"},
		{"diverged at the same number", "a=writable:0-2-100", "a=writable:0-2-103 b=replica:0-3-103", "a"},
		{"diverged in one domain", "a=writable:0-2-100", "a=writable:0-2-103,1-2-7 b=replica:0-2-103,1-3-9", "a"},
		{"holds the old primary's lost writes", "a=writable:0-3-100", "a=writable:0-2-103 b=replica:0-3-105", "a"},
		{"a new primary that has not written", "c=writable:0-3-100 c=down", "a=writable:0-3-100 b=replica:0-3-100", "b"},
		{"between the marks of two primaries", "c=writable:0-3-100 c=down", "a=writable:0-3-100 a=writable:0-2-103 b=replica:0-2-101", "b"},
		{"several writers in one domain", "a=writable:0-1-100", "a=writable:0-2-103 a=writable:0-1-106 a=writable:0-3-109 b=replica:0-3-104", "b"},
		{"a mark contradicts it", "a=writable:0-1-100", "a=writable:0-2-103 a=writable:0-1-104 a=writable:0-3-109 b=replica:0-3-104", "a"},
		{"a new primary that did not log what it applied", "a=replica:0-3-100", "a=writable:0-2-50 a=writable:0-2-50 b=replica:0-3-100", "b"},
		{"behind what that one applied", "a=replica:0-3-100", "a=writable:0-2-50 b=replica:0-3-99", "a"},
		{"behind its first write", "a=replica:0-3-100 a=writable:0-2-50", "a=writable:0-2-101 b=replica:0-3-105", "a"},
		{"behind a primary that numbers anew", "a=replica:0-3-100 a=writable:0-2-50", "a=writable:0-2-1 b=replica:0-3-100", "a"},
	} {
		before := "b=down c=down " + c.before
		want := Want{Target: PreferReplica, MaxLag: Endless, After: play(t, before).now}
		if got := play(t, before+" "+c.after).serving(want); got != c.want {
			t.Errorf("%s: %q serves, want %q", c.name, got, c.want)
		}
	}
}

func TestReadAfterTrustsAWritableHostOnlyAsPrimaryOrWithProof(t *testing.T) {
	const rival = numbered + "b=writable:5 a=writable:5 "
	for _, c := range []struct{ name, before, after, want, advice string }{
		{"the primary", rival, "", "a", ""},
		{"a stale rival of a paused primary", rival + "a=writable:9", "a=paused b=writable:5", "", "Registry.Resume"},
		{"nor once that is resumed", rival + "a=writable:9", "a=paused a=writable:9", "", "make exactly one host writable"},
		{"a rival with proof", rival, "a=writable:9 b=writable:9 a=paused", "b", ""},
		{"a promoted host", numbered, "a=paused b=writable:5", "b", ""},
		{"another name of the primary", "b=twin a=writable b=writable c=replica", "a=paused", "b", ""},
		{"one of several, with no primary", "a=writable b=writable c=replica", "", "", "make exactly one host writable"},
		{"a Galera node", galera, "a=paused", "b", ""},
	} {
		wrote := play(t, c.before).now
		s := play(t, c.before+" "+c.after)
		for _, target := range []Target{Any, PreferReplica} {
			w := Want{Target: target, WritesToAny: true, After: wrote, Exclude: Only(2)}
			if got := s.serving(w); got != c.want {
				t.Errorf("%s, target %d: %q serves, want %q", c.name, target, got, c.want)
			}
			if got := s.Explain(w, s.now); !strings.Contains(got, c.advice) {
				t.Errorf("%s, target %d: the error lacks %q: %s", c.name, target, c.advice, got)
			}
		}
	}
}
