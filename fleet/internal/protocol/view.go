package protocol

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"
)

// View is every key of a fleet at one revision.
type View struct {
	// Server is whose fleet it is. Servers on the same hosts keep their records in
	// one place, so that a member that names no port is seen by all it could mean.
	Server   string
	Revision int64
	entries  []entry // in queue order
}

type entry struct {
	key      string
	revision int64 // of its last write
	record   Record
	err      error // why there is no record
}

// Put notes that key got a value at a revision.
func (v *View) Put(key string, value []byte, revision int64) {
	v.Delete(key)
	e := entry{key: key, revision: revision}
	e.record, e.err = Decode(value)
	if other := e.record.Server; e.err == nil && other != v.Server && other != Hosts(other) && v.Server != Hosts(v.Server) {
		return
	}
	i, _ := slices.BinarySearchFunc(v.entries, e, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.record.Turn, b.record.Turn), cmp.Compare(a.key, b.key))
	})
	v.entries = slices.Insert(v.entries, i, e)
}

// Delete notes that key is gone.
func (v *View) Delete(key string) {
	if i := v.index(key); i >= 0 {
		v.entries = slices.Delete(v.entries, i, i+1)
	}
}

// Written returns the revision of key's last write, or 0 if there is no such key.
func (v *View) Written(key string) int64 {
	if i := v.index(key); i >= 0 {
		return v.entries[i].revision
	}
	return 0
}

// Err names a key that cannot be read, if there is one.
func (v *View) Err() error {
	for i := range v.entries {
		if e := &v.entries[i]; e.err != nil {
			return fmt.Errorf("cannot read etcd key %q: %w", e.key, e.err)
		}
	}
	return nil
}

// Budget returns the smallest of the members' budgets.
func (v *View) Budget() int { return v.queue().budget() }

// Hosts returns a server's canonical name without its ports.
func Hosts(server string) string {
	hosts := strings.Split(server, ",")
	for i, address := range hosts {
		if _, port, err := net.SplitHostPort(address); err == nil && !strings.ContainsAny(address, `/\`) {
			hosts[i] = strings.TrimSuffix(address, ":"+port)
		}
	}
	slices.Sort(hosts)
	return strings.Join(slices.Compact(hosts), ",")
}

func (v *View) index(key string) int {
	for i := range v.entries {
		if v.entries[i].key == key {
			return i
		}
	}
	return -1
}

func (v *View) queue() queue {
	q := make(queue, len(v.entries))
	for i := range v.entries {
		q[i] = &v.entries[i].record
	}
	return q
}
