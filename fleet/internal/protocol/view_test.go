package protocol

import (
	"bytes"
	"testing"
)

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
		v.Put("key", bytes.Replace(version1(t), []byte("db.example:3306"), []byte(c.other), 1), 7)
		if held := v.Written("key") == 7; held != c.held || Hosts(c.own) != Hosts(c.other) {
			t.Errorf("%s and %s: held %v, hosts %s and %s", c.own, c.other, held, Hosts(c.own), Hosts(c.other))
		}
	}
}
