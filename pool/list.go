package pool

// list is a doubly linked list whose links live inside its items, so that adding
// one allocates nothing.
type list[T any] struct {
	head, tail *link[T]
	len        int
}

type link[T any] struct {
	prev, next *link[T]
	item       *T
}

// get returns the link's item, or nil past either end of a list.
func (e *link[T]) get() *T {
	if e == nil {
		return nil
	}
	return e.item
}

func (l *list[T]) pushBack(e *link[T]) {
	e.prev = l.tail
	if l.tail == nil {
		l.head = e
	} else {
		l.tail.next = e
	}
	l.tail = e
	l.len++
}

// insertBefore adds e in front of at, or at the back if at is nil.
func (l *list[T]) insertBefore(e, at *link[T]) {
	if at == nil {
		l.pushBack(e)
		return
	}
	e.prev, e.next = at.prev, at
	if at.prev == nil {
		l.head = e
	} else {
		at.prev.next = e
	}
	at.prev = e
	l.len++
}

func (l *list[T]) remove(e *link[T]) {
	if e.prev == nil {
		l.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
	l.len--
}

// contains is for links that belong to no other list.
func (l *list[T]) contains(e *link[T]) bool { return e.prev != nil || l.head == e }

// drop removes e if it is there.
func (l *list[T]) drop(e *link[T]) {
	if l.contains(e) {
		l.remove(e)
	}
}

// moveToBack adds e if it is not there.
func (l *list[T]) moveToBack(e *link[T]) {
	if l.tail != e {
		l.drop(e)
		l.pushBack(e)
	}
}

// all yields the items front to back. The current one may be removed meanwhile.
func (l *list[T]) all(yield func(*T) bool) {
	for e := l.head; e != nil; {
		next := e.next
		if !yield(e.item) {
			return
		}
		e = next
	}
}
