// Package intrusive has a list and a heap whose entries live inside their items, so
// that adding an item allocates nothing and removing one needs no search.
package intrusive

// List is a doubly linked list. The zero value is empty.
type List[T any] struct {
	head, tail *Link[T]
	len        int
}

// Link is an item's entry in one list. Set Item before its first use.
type Link[T any] struct {
	prev, next *Link[T]
	Item       *T
}

func (e *Link[T]) item() *T {
	if e == nil {
		return nil
	}
	return e.Item
}

// Next returns the item behind e, or nil.
func (e *Link[T]) Next() *T { return e.next.item() }

// Prev returns the item in front of e, or nil.
func (e *Link[T]) Prev() *T { return e.prev.item() }

// Len counts the items.
func (l *List[T]) Len() int { return l.len }

// Front returns the first item, or nil.
func (l *List[T]) Front() *T { return l.head.item() }

// Back returns the last item, or nil.
func (l *List[T]) Back() *T { return l.tail.item() }

// Contains must not be given a link that is in another list.
func (l *List[T]) Contains(e *Link[T]) bool { return e.prev != nil || l.head == e }

// PushBack adds e at the back, or moves it there.
func (l *List[T]) PushBack(e *Link[T]) {
	if l.tail != e {
		l.append(e)
	}
}

func (l *List[T]) append(e *Link[T]) {
	if l.Contains(e) {
		l.Remove(e)
	}
	e.prev = l.tail
	*l.forward(l.tail) = e
	l.tail = e
	l.len++
}

// InsertBefore adds e in front of at, or at the back if at is nil.
func (l *List[T]) InsertBefore(e, at *Link[T]) {
	back := l.backward(at)
	e.prev, e.next = *back, at
	*l.forward(e.prev) = e
	*back = e
	l.len++
}

// Remove takes e out, if it is there.
func (l *List[T]) Remove(e *Link[T]) {
	if l.Contains(e) {
		*l.forward(e.prev) = e.next
		*l.backward(e.next) = e.prev
		e.prev, e.next = nil, nil
		l.len--
	}
}

// forward returns the pointer to what follows e. What follows nil is the head.
func (l *List[T]) forward(e *Link[T]) **Link[T] {
	if e == nil {
		return &l.head
	}
	return &e.next
}

// backward returns the pointer to what precedes e. What precedes nil is the tail.
func (l *List[T]) backward(e *Link[T]) **Link[T] {
	if e == nil {
		return &l.tail
	}
	return &e.prev
}

// All yields the items front to back. The current one may be removed meanwhile.
func (l *List[T]) All(yield func(*T) bool) {
	for e := l.head; e != nil; {
		next := e.next
		if !yield(e.Item) {
			return
		}
		e = next
	}
}

// Backward is All, back to front.
func (l *List[T]) Backward(yield func(*T) bool) {
	for e := l.tail; e != nil; {
		prev := e.prev
		if !yield(e.Item) {
			return
		}
		e = prev
	}
}

// PopFront removes and returns the first item, or nil.
func (l *List[T]) PopFront() *T {
	e := l.head
	if e != nil {
		l.Remove(e)
	}
	return e.item()
}
