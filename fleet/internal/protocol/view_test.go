package protocol

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestReplaceDropsChangesAndKeepsRecords(t *testing.T) {
	stored := func(key string, turn, revision int64) Stored {
		return Stored{key, bytes.Replace(version1(t), []byte("8041"), fmt.Append(nil, turn), 1), revision}
	}
	got, want := View{Server: "db.example"}, View{Server: "db.example"}
	got.Replace(3, []Stored{stored("changed", 1, 1), stored("gone", 2, 2), stored("kept", 3, 3)})
	keys := []Stored{stored("changed", 9, 4), stored("kept", 3, 3), stored("new", 5, 5)}
	got.Replace(6, keys)
	for _, s := range keys {
		want.Put(s)
	}
	if !slices.Equal(got.entries, want.entries) || got.Revision != 6 || got.entries[2].key != "changed" {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestViewHoldsTheRecordsThatMayBeOfItsServer(t *testing.T) {
	for _, c := range []struct {
		own, other string
		held       bool
	}{
		{"db:3306", "db:3306", true},
		{"db:3306", "db", true},
		{"db", "db:3306", true},
		{"db:3306", "db:3307", false},
		{"a:1,b:1", "a,b", true},
		{"[::1]:1", "[::1]", true},
		{"[::1]:1", "[::1]:2", false},
	} {
		v := View{Server: c.own}
		v.Put(Stored{"key", bytes.Replace(version1(t), []byte("db.example:3306"), []byte(c.other), 1), 7})
		if held := v.Written("key") == 7; held != c.held || Hosts(c.own) != Hosts(c.other) {
			t.Errorf("%s and %s: held %v, hosts %s and %s", c.own, c.other, held, Hosts(c.own), Hosts(c.other))
		}
	}
}

func TestAMemberGoesThroughTheRecordsOnlyAfterAChange(t *testing.T) {
	w := newWorld()
	for range 20 {
		w.join(100, Usage{Demand: 10, Weight: 1})
	}
	w.run(5*time.Second, nil)
	p, v := w.processes[0], w.latest()
	step := func() { p.Step(w.now, p.usage, v) }
	if allocations := testing.AllocsPerRun(10, step); allocations != 0 {
		t.Errorf("a step without a change makes %v allocations, so it works the shares out again", allocations)
	}
}
