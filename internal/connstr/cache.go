package connstr

import (
	"hash/maphash"
	"strings"
	"sync"
)

// A cache starts with room for a string per tenant of a large service. It grows only when a
// string that it has dropped comes back, so strings that come once never take more.
const (
	firstCacheEntries = 4096
	maxCacheEntries   = 1 << 18
	bytesPerEntry     = 1 << 10 // of its key, on average
)

// Cache remembers what was built from connection strings, so that connecting by
// string does not parse on every request. The zero value is ready for use.
type Cache[V any] struct {
	mu      sync.RWMutex
	values  map[string]V
	bytes   int // of the keys
	grown   int // entries beyond firstCacheEntries
	dropped droppedKeys
}

// Get returns the value for s, calling build if there is none. Errors are not
// remembered. Callers who race may each build, and all get the first value stored.
func (c *Cache[V]) Get(s string, build func(string) (V, error)) (V, error) {
	c.mu.RLock()
	v, ok := c.values[s]
	c.mu.RUnlock()
	if ok {
		return v, nil
	}
	v, err := build(s)
	if err != nil || len(s) > MaxLen {
		return v, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if first, ok := c.values[s]; ok {
		return first, nil
	}
	if c.dropped.take(s) {
		c.grown = min(c.grown+1, maxCacheEntries-firstCacheEntries)
	}
	room := firstCacheEntries + c.grown
	// Map order picks victims at random. Unlike least-recently-used, that costs a
	// hit nothing, and still hits when callers cycle through too many strings.
	for victim := range c.values {
		if len(c.values) < room && c.bytes+len(s) <= room*bytesPerEntry {
			break
		}
		delete(c.values, victim)
		c.bytes -= len(victim)
		c.dropped.add(victim)
	}
	if c.values == nil {
		c.values = make(map[string]V)
	}
	c.values[strings.Clone(s)] = v
	c.bytes += len(s)
	return v, nil
}

// droppedKeys remembers most of the keys that it was lately given, by 16 bits of each.
type droppedKeys struct {
	seed  maphash.Seed
	marks []uint16 // nil until the first key; 0 stands for none
}

func (d *droppedKeys) add(key string) {
	if d.marks == nil {
		d.seed, d.marks = maphash.MakeSeed(), make([]uint16, maxCacheEntries)
	}
	place, mark := d.find(key)
	*place = mark
}

// take reports whether the key was there, and removes it.
func (d *droppedKeys) take(key string) bool {
	if d.marks == nil {
		return false
	}
	place, mark := d.find(key)
	if *place != mark {
		return false
	}
	*place = 0
	return true
}

func (d *droppedKeys) find(key string) (place *uint16, mark uint16) {
	hash := maphash.String(d.seed, key)
	return &d.marks[hash%maxCacheEntries], max(uint16(hash>>48), 1)
}
