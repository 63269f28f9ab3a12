package rulebook

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/pconn/pconn/internal/fleetrule"
)

// Key is a key in RulesFolder, as etcd has it.
type Key struct {
	ID    string
	Value []byte
	// Revision is that of its last write, and Writes counts all of them.
	Revision, Writes int64
}

// Entry is a rule or an action, as it was written at one revision.
type Entry struct {
	fleetrule.Rule
	Revision int64
}

// IsAction also answers for an entry that cannot be read.
func (e Entry) IsAction() bool { return strings.HasPrefix(e.ID, Once) }

// Book is a copy of RulesFolder. It also notices changes that came and went unseen.
type Book struct {
	clean   Cleaner
	entries map[string]Entry
	// revision is one at which the copy was complete, and head is that of the last change.
	revision, head int64
	retires        int64

	// What has happened since the last call of TakeGaps:
	written     map[string]bool
	reloaded    bool // and the head had moved
	lostEntry   bool // one was written and deleted
	retiresMade int64
}

// NewBook returns an empty book.
func NewBook(clean Cleaner) *Book {
	return &Book{clean: clean, entries: map[string]Entry{}, written: map[string]bool{}}
}

// Revision is 0 until the book has been loaded.
func (b *Book) Revision() int64 { return b.revision }

// Head returns the revision of the last change that a process made.
func (b *Book) Head() int64 { return b.head }

// Entries returns the rules and actions in the order in which they were written.
func (b *Book) Entries() []Entry { return slices.SortedFunc(maps.Values(b.entries), OldestFirst) }

// OldestFirst is that order.
func OldestFirst(a, b Entry) int {
	return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.ID, b.ID))
}

// Load moves the book to a revision at which these are all the keys.
func (b *Book) Load(revision int64, keys []Key) {
	isFirst, headBefore := b.revision == 0, b.head
	gone := maps.Clone(b.entries)
	b.head = 0
	for _, key := range keys {
		delete(gone, key.ID)
		b.Put(key)
	}
	for id := range gone {
		b.Delete(id, revision)
	}
	b.revision = revision
	if isFirst {
		b.retiresMade = 0
	}
	// This goes for the first load too, since the registry may have routed before it.
	if b.head != headBefore {
		b.reloaded = true
	}
}

// Put notes that a key was written.
func (b *Book) Put(key Key) {
	b.revision = key.Revision
	isEntry := strings.HasPrefix(key.ID, Lasting) || strings.HasPrefix(key.ID, Once)
	switch {
	case key.ID == Head:
		b.head = key.Revision
	case key.ID == Retires:
		if key.Writes < b.retires { // etcd has lost its data, and counts anew.
			b.retires = 0
		}
		b.retiresMade, b.retires = b.retiresMade+key.Writes-b.retires, key.Writes
	case isEntry:
		entry := Entry{Decode(key.ID, key.Value, b.clean), key.Revision}
		if entry != b.entries[key.ID] {
			b.entries[key.ID], b.written[key.ID] = entry, true
		}
	}
}

// Delete notes that a key is gone.
func (b *Book) Delete(id string, revision int64) {
	b.revision, b.lostEntry = revision, b.lostEntry || b.written[id]
	delete(b.entries, id)
	delete(b.written, id)
	if id == Head {
		b.head = 0
	}
}

// Gaps is what the entries of a book do not show.
type Gaps struct {
	// Hold tells that a hold may have come and gone, so that a tenant may have moved.
	Hold bool
	// Retire tells that a Retire has come and gone.
	Retire bool
}

// TakeGaps returns what was missed since its last call.
func (b *Book) TakeGaps() Gaps {
	var retiresSeen int64
	for id := range b.written {
		if strings.HasPrefix(id, Once+string(fleetrule.Retire)+"/") {
			retiresSeen++
		}
	}
	gaps := Gaps{Hold: b.reloaded || b.lostEntry, Retire: b.retiresMade > retiresSeen}
	b.reloaded, b.lostEntry, b.retiresMade = false, false, 0
	clear(b.written)
	return gaps
}
