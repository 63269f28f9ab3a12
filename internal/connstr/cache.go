package connstr

import (
	"strings"
	"sync"
)

// The bounds leave room for a string per tenant of a large service.
const (
	maxCacheEntries = 4096
	maxCacheBytes   = 4 << 20
)

// Cache remembers what was built from connection strings, so that connecting by
// string does not parse on every request. The zero value is ready for use.
type Cache[V any] struct {
	mu     sync.RWMutex
	values map[string]V
	bytes  int // of the keys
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
	// Map order picks victims at random. Unlike least-recently-used, that costs a
	// hit nothing, and still hits when callers cycle through too many strings.
	for victim := range c.values {
		if len(c.values) < maxCacheEntries && c.bytes+len(s) <= maxCacheBytes {
			break
		}
		delete(c.values, victim)
		c.bytes -= len(victim)
	}
	if c.values == nil {
		c.values = make(map[string]V)
	}
	c.values[strings.Clone(s)] = v
	c.bytes += len(s)
	return v, nil
}
