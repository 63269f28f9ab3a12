package protocol

import (
	"cmp"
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
	entries  []entry   // in queue order
	divided  *division // or nil, if the entries have changed since
}

type entry struct {
	key      string
	revision int64
	record   Record
	err      error // why there is no record
}

// Stored is a key as etcd has it.
type Stored struct {
	Key      string
	Value    []byte
	Revision int64 // of its last write
}

// Put notes that a key was written.
func (v *View) Put(s Stored) {
	v.Delete(s.Key)
	if e := read(s); v.concerns(e) {
		i, _ := slices.BinarySearchFunc(v.entries, e, queueOrder)
		v.entries, v.divided = slices.Insert(v.entries, i, e), nil
	}
}

// Replace moves the view to a revision at which these are all the keys. It
// decodes only those that have changed.
func (v *View) Replace(revision int64, keys []Stored) {
	known := make(map[string]*entry, len(v.entries))
	for i := range v.entries {
		known[v.entries[i].key] = &v.entries[i]
	}
	v.Revision, v.entries, v.divided = revision, make([]entry, 0, len(keys)), nil
	for _, s := range keys {
		if e := known[s.Key]; e != nil && e.revision == s.Revision {
			v.entries = append(v.entries, *e)
		} else if e := read(s); v.concerns(e) {
			v.entries = append(v.entries, e)
		}
	}
	slices.SortFunc(v.entries, queueOrder)
}

func read(s Stored) entry {
	record, err := Decode(s.Value)
	return entry{s.Key, s.Revision, record, err}
}

// concerns tells whether the entry may be of the view's server.
func (v *View) concerns(e entry) bool {
	other := e.record.Server
	return e.err != nil || other == v.Server || other == Hosts(other) || v.Server == Hosts(v.Server)
}

func queueOrder(a, b entry) int {
	return cmp.Or(cmp.Compare(a.record.Turn, b.record.Turn), cmp.Compare(a.key, b.key))
}

// Delete notes that key is gone.
func (v *View) Delete(key string) {
	if i := v.index(key); i >= 0 {
		v.entries, v.divided = slices.Delete(v.entries, i, i+1), nil
	}
}

// Written returns the revision of key's last write, or 0 if there is no such key.
func (v *View) Written(key string) int64 {
	if i := v.division().index(key); i >= 0 {
		return v.entries[i].revision
	}
	return 0
}

// Err names a key that cannot be read, if there is one.
func (v *View) Err() error { return v.division().err }

// Budget returns the smallest of the members' budgets.
func (v *View) Budget() int { return v.division().budget }

func (v *View) division() *division {
	if v.divided == nil {
		v.divided = newDivision(v)
	}
	return v.divided
}

// Hosts returns a server's canonical name without its ports. It is part of the stored
// format, so it must not change with the registry's own function for this.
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
