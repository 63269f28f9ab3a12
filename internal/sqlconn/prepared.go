package sqlconn

import (
	"context"
	"database/sql/driver"
	"reflect"
	"slices"
	"sync/atomic"
)

// With hundreds of statements, a look at all to see whether any has been closed would cost a
// good part of a query. So beyond fewStatements it is made only once in so many calls that
// each pays for one statement.
const fewStatements = 16

// statements are those prepared on a real connection.
type statements struct {
	byText   map[string][]*kept
	count    int
	last     *kept // the one used last, which is the likeliest to have been closed
	anyStale bool
	skipped  int // looks for closed ones
}

// kept is a statement prepared on a real connection. It stays there while the stmt
// that last used it is open.
//
// One sql.Stmt has a stmt on each virtual connection, and only their text shows that
// they belong together. So between leases, equal text means the same statement.
// Within one it does not: the session may have changed from one prepare to the next.
type kept struct {
	inner driver.Stmt
	text  string
	user  *atomic.Bool   // stmt.closed of its last user
	born  uint64         // the lease in which it was prepared
	lease uint64         // in which it was last used
	types []reflect.Type // of its arguments so far; nil where all were NULL
	stale bool           // not for later leases: it has had mixed types, or failed, as with MySQL's 1615
}

// accepts records the types of args, and reports whether they are those of every
// earlier run. MySQL holds on to the first ones: after a number, it stores "01" as "1".
func (k *kept) accepts(args []driver.NamedValue) bool {
	for i, arg := range args {
		if i == len(k.types) {
			k.types = append(slices.Grow(k.types, len(args)-i), nil)
		}
		switch t := reflect.TypeOf(arg.Value); {
		case k.types[i] == nil:
			k.types[i] = t
		case t != nil && t != k.types[i]:
			return false
		}
	}
	return true
}

// find returns the counterpart of s on r, preparing it if there is none.
func (r *Real) find(ctx context.Context, s *stmt) (*kept, error) {
	for _, k := range slices.Backward(r.kept.byText[s.Text]) {
		if k.user == s.closed || k.lease != r.leases {
			k.user, k.lease = s.closed, r.leases
			r.kept.last = k
			return k, nil
		}
	}
	return r.prepare(ctx, s)
}

func (r *Real) prepare(ctx context.Context, s *stmt) (*kept, error) {
	ctx, done := r.session.Watch(ctx)
	defer done()
	fromEarlierLease := func(k *kept) bool { return k.lease != r.leases }
	r.broken = r.broken || r.rows > 0
	r.shedClosed()
	r.shedText(s.Text, fromEarlierLease)
	inner, err := prepareOn(ctx, r.conn, s.Text)
	if err != nil && r.session.StatementsFull(err) {
		r.shed(func(k *kept) bool { return fromEarlierLease(k) || k.unused() })
		inner, err = prepareOn(ctx, r.conn, s.Text)
	}
	if err != nil {
		return nil, err
	}
	k := &kept{inner: inner, text: s.Text, user: s.closed, born: r.leases, lease: r.leases}
	if r.kept.byText == nil {
		r.kept.byText = make(map[string][]*kept)
	}
	r.kept.byText[s.Text] = append(r.kept.byText[s.Text], k)
	r.kept.count++
	r.kept.last = k
	return k, nil
}

func prepareOn(ctx context.Context, conn driver.Conn, query string) (driver.Stmt, error) {
	if c, ok := conn.(driver.ConnPrepareContext); ok {
		return c.PrepareContext(ctx, query)
	}
	return conn.Prepare(query)
}

// spoil keeps k from later leases.
func (r *Real) spoil(k *kept) {
	k.stale = true
	r.kept.anyStale = true
}

// trim leaves what an idle connection may keep.
func (r *Real) trim() {
	if r.kept.anyStale {
		r.kept.anyStale = false
		r.shed(func(k *kept) bool { return k.stale })
	}
	r.shedClosed()
	// Map order picks the victims at random. Unlike least-recently-used, that still hits
	// when callers cycle through too many statements.
	allowed := r.session.KeepStatements(r.kept.count)
	if r.kept.count <= allowed {
		return
	}
	for text := range r.kept.byText {
		if r.shedText(text, everyStatement); r.kept.count <= allowed {
			return
		}
	}
}

// shedClosed closes the statements that their users have closed: the last one at once, and
// the rest now and then.
func (r *Real) shedClosed() {
	s := &r.kept
	s.skipped++
	due := s.count <= fewStatements || s.skipped >= s.count
	if last := s.last; last != nil && last.unused() {
		s.last = nil
		r.shedText(last.text, (*kept).unused)
		due = due || last.born != r.leases // Lasting statements are usually closed together.
	}
	if due {
		s.skipped = 0
		r.shed((*kept).unused)
	}
}

func (k *kept) unused() bool { return k.user.Load() }

func everyStatement(*kept) bool { return true }

// shed closes the unwanted statements.
func (r *Real) shed(unwanted func(*kept) bool) {
	for text, same := range r.kept.byText {
		if slices.ContainsFunc(same, unwanted) {
			r.shedText(text, unwanted)
		}
	}
}

// shedText closes the unwanted statements of one text. Under open rows that would
// corrupt the connection, so then they stay.
func (r *Real) shedText(text string, unwanted func(*kept) bool) {
	if r.rows > 0 {
		return
	}
	left := slices.DeleteFunc(r.kept.byText[text], func(k *kept) bool {
		if !unwanted(k) {
			return false
		}
		r.kept.count--
		if k.inner.Close() != nil {
			r.broken = true
		}
		return true
	})
	if len(left) == 0 {
		delete(r.kept.byText, text)
	} else {
		r.kept.byText[text] = left
	}
}
