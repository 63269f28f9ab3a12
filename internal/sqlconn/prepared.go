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
	byText   map[string][]*prepared
	count    int
	last     *prepared // the one used last, which is the likeliest to have been closed
	anyStale bool
	skipped  int // looks for closed ones
}

// prepared is a statement that exists on a real connection. It stays there while the stmt
// that last used it is open.
//
// One sql.Stmt has a stmt on each virtual connection, and only their text shows that
// they belong together. So between leases, equal text means the same statement.
// Within one it does not: the session may have changed from one prepare to the next.
type prepared struct {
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
func (p *prepared) accepts(args []driver.NamedValue) bool {
	for i, arg := range args {
		if i == len(p.types) {
			p.types = append(slices.Grow(p.types, len(args)-i), nil)
		}
		switch t := reflect.TypeOf(arg.Value); {
		case p.types[i] == nil:
			p.types[i] = t
		case t != nil && t != p.types[i]:
			return false
		}
	}
	return true
}

// find returns the counterpart of s on r, preparing it if there is none.
func (r *Real) find(ctx context.Context, s *stmt) (*prepared, error) {
	for _, p := range slices.Backward(r.statements.byText[s.Text]) {
		if p.user == s.closed || p.lease != r.leases {
			p.user, p.lease = s.closed, r.leases
			r.statements.last = p
			return p, nil
		}
	}
	return r.prepare(ctx, s)
}

func (r *Real) prepare(ctx context.Context, s *stmt) (*prepared, error) {
	ctx, done := r.session.Watch(ctx)
	defer done()
	fromEarlierLease := func(p *prepared) bool { return p.lease != r.leases }
	r.broken = r.broken || r.rows > 0
	r.shedClosed()
	r.shedText(s.Text, fromEarlierLease)
	inner, err := prepareOn(ctx, r.conn, s.Text)
	if err != nil && r.session.StatementsFull(err) {
		r.shed(func(p *prepared) bool { return fromEarlierLease(p) || p.unused() })
		inner, err = prepareOn(ctx, r.conn, s.Text)
	}
	if err != nil {
		return nil, err
	}
	p := &prepared{inner: inner, text: s.Text, user: s.closed, born: r.leases, lease: r.leases}
	if r.statements.byText == nil {
		r.statements.byText = make(map[string][]*prepared)
	}
	r.statements.byText[s.Text] = append(r.statements.byText[s.Text], p)
	r.statements.count++
	r.statements.last = p
	return p, nil
}

func prepareOn(ctx context.Context, conn driver.Conn, query string) (driver.Stmt, error) {
	if c, ok := conn.(driver.ConnPrepareContext); ok {
		return c.PrepareContext(ctx, query)
	}
	return conn.Prepare(query)
}

// spoil keeps p from later leases.
func (r *Real) spoil(p *prepared) {
	p.stale = true
	r.statements.anyStale = true
}

// trim leaves what an idle connection may hold.
func (r *Real) trim() {
	if r.statements.anyStale {
		r.statements.anyStale = false
		r.shed(func(p *prepared) bool { return p.stale })
	}
	r.shedClosed()
	// Map order picks the victims at random. Unlike least-recently-used, that still hits
	// when callers cycle through too many statements.
	allowed := r.session.AllowStatements(r.statements.count)
	if r.statements.count <= allowed {
		return
	}
	for text := range r.statements.byText {
		if r.shedText(text, everyStatement); r.statements.count <= allowed {
			return
		}
	}
}

// shedClosed closes the statements that their users have closed: the last one at once, and
// the rest now and then.
func (r *Real) shedClosed() {
	s := &r.statements
	s.skipped++
	due := s.count <= fewStatements || s.skipped >= s.count
	if last := s.last; last != nil && last.unused() {
		s.last = nil
		r.shedText(last.text, (*prepared).unused)
		due = due || last.born != r.leases // Lasting statements are usually closed together.
	}
	if due {
		s.skipped = 0
		r.shed((*prepared).unused)
	}
}

func (p *prepared) unused() bool { return p.user.Load() }

func everyStatement(*prepared) bool { return true }

// shed closes the unwanted statements.
func (r *Real) shed(unwanted func(*prepared) bool) {
	for text, same := range r.statements.byText {
		if slices.ContainsFunc(same, unwanted) {
			r.shedText(text, unwanted)
		}
	}
}

// shedText closes the unwanted statements of one text. Under open rows that would
// corrupt the connection, so then they stay.
func (r *Real) shedText(text string, unwanted func(*prepared) bool) {
	if r.rows > 0 {
		return
	}
	left := slices.DeleteFunc(r.statements.byText[text], func(p *prepared) bool {
		if !unwanted(p) {
			return false
		}
		r.statements.count--
		if p.inner.Close() != nil {
			r.broken = true
		}
		return true
	})
	if len(left) == 0 {
		delete(r.statements.byText, text)
	} else {
		r.statements.byText[text] = left
	}
}
