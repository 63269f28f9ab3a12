// Package perregistry lets the pools of one registry find what they have in common.
package perregistry

import (
	"runtime"
	"sync"
	"weak"

	"github.com/pconn/pconn/pool"
)

// Map holds one T for each registry and name, for as long as something else refers to it.
type Map[T any] struct {
	mu    sync.Mutex
	byKey map[mapKey]weak.Pointer[T]
}

type mapKey struct {
	registry weak.Pointer[pool.Registry] // whose pools refer to the T
	name     string
}

// Get returns the T of that name, which create makes if there is none.
func (m *Map[T]) Get(registry *pool.Registry, name string, create func() *T) *T {
	key := mapKey{weak.Make(registry), name}
	m.mu.Lock()
	defer m.mu.Unlock()
	value := m.byKey[key].Value()
	if value != nil {
		return value
	}
	if m.byKey == nil {
		m.byKey = make(map[mapKey]weak.Pointer[T])
	}
	value = create()
	m.byKey[key] = weak.Make(value)
	runtime.AddCleanup(value, m.forget, key)
	return value
}

func (m *Map[T]) forget(key mapKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byKey[key].Value() == nil { // Otherwise a new one has the key by now.
		delete(m.byKey, key)
	}
}
