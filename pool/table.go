package pool

import "github.com/pconn/pconn/pool/internal/sched"

// table finds what the scheduler's answers name by an ID.
type table[T any] struct {
	items []*T
	free  []sched.ID
}

func (t *table[T]) add(item *T) sched.ID {
	last := len(t.free) - 1
	if last < 0 {
		t.items = append(t.items, item)
		return sched.ID(len(t.items) - 1)
	}
	id := t.free[last]
	t.items[id], t.free = item, t.free[:last]
	return id
}

func (t *table[T]) at(id sched.ID) *T { return t.items[id] }

func (t *table[T]) remove(id sched.ID) {
	t.items[id] = nil
	t.free = append(t.free, id)
}

// common holds values that last for as long as some pool refers to them.
type common[K comparable, V any] map[K]*commonValue[V]

type commonValue[V any] struct {
	value *V
	users int
}

func (c common[K, V]) join(key K, create func() *V) *V {
	entry := c[key]
	if entry == nil {
		entry = &commonValue[V]{value: create()}
		c[key] = entry
	}
	entry.users++
	return entry.value
}

func (c common[K, V]) leave(key K) {
	entry := c[key]
	if entry.users--; entry.users == 0 {
		delete(c, key)
	}
}
