package pool

import "container/heap"

// line orders pools or servers by the rank of the waiter that each stands for.
type line[T any] []*place[T]

// place is an item's entry in a line.
type place[T any] struct {
	item  *T
	rank  int64
	index int // from 1; 0 while out of line
}

// first returns the item with the lowest rank, or nil.
func (l line[T]) first() *T {
	if len(l) == 0 {
		return nil
	}
	return l[0].item
}

// set puts e where w belongs, or takes it out if w is nil.
func (l *line[T]) set(e *place[T], w *waiter) {
	switch {
	case w == nil && e.index != 0:
		heap.Remove(l, e.index-1)
	case w != nil && e.index == 0:
		e.rank = w.rank
		heap.Push(l, e)
	case w != nil && e.rank != w.rank:
		e.rank = w.rank
		heap.Fix(l, e.index-1)
	}
}

// The rest is heap.Interface.

func (l line[T]) Len() int           { return len(l) }
func (l line[T]) Less(i, j int) bool { return l[i].rank < l[j].rank }

func (l line[T]) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].index, l[j].index = i+1, j+1
}

func (l *line[T]) Push(x any) {
	e, _ := x.(*place[T])
	*l = append(*l, e)
	e.index = len(*l)
}

func (l *line[T]) Pop() any {
	last := len(*l) - 1
	e := (*l)[last]
	(*l)[last], e.index = nil, 0
	*l = (*l)[:last]
	return e
}
