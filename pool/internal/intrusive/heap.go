package intrusive

// Rank orders the items of a heap: by Major, then by Minor, the lowest first.
type Rank struct{ Major, Minor int64 }

// Before tells whether r goes ahead of other.
func (r Rank) Before(other Rank) bool {
	return r.Major < other.Major || r.Major == other.Major && r.Minor < other.Minor
}

// Heap keeps the item with the lowest rank at hand. The zero value is empty.
type Heap[T any] struct {
	slots []slot[T] // The ranks are kept here, so that sifting reads few cache lines.
}

type slot[T any] struct {
	rank  Rank
	entry *Entry[T]
}

// Entry is an item's place in one heap. Set Item before its first use.
type Entry[T any] struct {
	Item     *T
	position int // from 1; 0 while it is not in the heap
}

// Len counts the items.
func (h *Heap[T]) Len() int { return len(h.slots) }

// First returns the item with the lowest rank, or nil.
func (h *Heap[T]) First() *T {
	if len(h.slots) == 0 {
		return nil
	}
	return h.slots[0].entry.Item
}

// FirstRank returns the lowest rank. The heap must not be empty.
func (h *Heap[T]) FirstRank() Rank { return h.slots[0].rank }

// Set adds e with that rank, or changes its rank.
func (h *Heap[T]) Set(e *Entry[T], rank Rank) {
	if e.position == 0 {
		h.slots = append(h.slots, slot[T]{})
		e.position = len(h.slots)
	}
	h.sift(e.position-1, slot[T]{rank, e})
}

// Remove takes e out, if it is there.
func (h *Heap[T]) Remove(e *Entry[T]) {
	if e.position == 0 {
		return
	}
	end := len(h.slots) - 1
	last := h.slots[end]
	h.slots[end] = slot[T]{}
	h.slots = h.slots[:end]
	if last.entry != e {
		h.sift(e.position-1, last)
	}
	e.position = 0
}

// sift fills the gap at index i with s, after moving the gap to where s belongs.
func (h *Heap[T]) sift(i int, s slot[T]) {
	for parent := (i - 1) / 2; i > 0 && s.rank.Before(h.slots[parent].rank); parent = (i - 1) / 2 {
		h.put(i, h.slots[parent])
		i = parent
	}
	for child := 2*i + 1; child < len(h.slots); child = 2*i + 1 {
		if child+1 < len(h.slots) && h.slots[child+1].rank.Before(h.slots[child].rank) {
			child++
		}
		if !h.slots[child].rank.Before(s.rank) {
			break
		}
		h.put(i, h.slots[child])
		i = child
	}
	h.put(i, s)
}

func (h *Heap[T]) put(i int, s slot[T]) {
	h.slots[i] = s
	s.entry.position = i + 1
}
