package sched

import "github.com/pconn/pconn/pool/internal/intrusive"

// line holds the waiters of a lane in the order of service. The zero value is empty.
type line struct {
	len   int
	parts [late + 1]intrusive.List[Waiter]
}

func (l *line) join(w *Waiter) {
	l.len++
	l.parts[w.standing].PushBack(&w.inLine)
}

func (l *line) leave(w *Waiter) {
	l.len--
	l.parts[w.standing].Remove(&w.inLine)
}

func (l *line) move(w *Waiter, to standing) {
	l.leave(w)
	w.standing = to
	l.join(w)
}

// returnToTurn puts a waiter who has lost its lead back where it stood by its arrival.
func (l *line) returnToTurn(w *Waiter) {
	l.parts[w.standing].Remove(&w.inLine)
	w.standing = inTurn
	var younger *intrusive.Link[Waiter]
	for other := range l.parts[inTurn].All {
		if other.number > w.number {
			younger = &other.inLine
			break
		}
	}
	l.parts[inTurn].InsertBefore(&w.inLine, younger)
}

// front returns the waiter who is next, or nil.
func (l *line) front() *Waiter { return l.firstFrom(nested) }

// behind returns the waiter who comes after w, or nil.
func (l *line) behind(w *Waiter) *Waiter {
	if w.standing == late {
		return w.inLine.Prev()
	}
	if next := w.inLine.Next(); next != nil {
		return next
	}
	return l.firstFrom(w.standing + 1)
}

func (l *line) firstFrom(part standing) *Waiter {
	for ; part < late; part++ {
		if w := l.parts[part].Front(); w != nil {
			return w
		}
	}
	return l.parts[late].Back() // The newest has the most time left.
}

// at returns the waiter who has that many others in front of it, or nil.
func (l *line) at(position int) *Waiter {
	if position >= l.len {
		return nil
	}
	w := l.front()
	for range position {
		w = l.behind(w)
	}
	return w
}

// sortOutLate sends those at the front who are late to the back, and brings back those who
// have proved patient. It returns when the next of these is due, or Never.
func (l *line) sortOutLate(by outlook, now Time) (due Time) {
	lateOnes := &l.parts[late]
	for w := lateOnes.Front(); w != nil && now >= w.overdueAt; w = lateOnes.Front() {
		l.move(w, overdue)
	}
	if by.isOverloaded() {
		l.sendBack(overdue, by, now)
		l.sendBack(inTurn, by, now)
	}
	if w := lateOnes.Front(); w != nil {
		return w.overdueAt
	}
	return Never
}

func (l *line) sendBack(part standing, by outlook, now Time) {
	for w := range l.parts[part].All {
		isLate, overdueAt := by.judge(&w.Request, now)
		if !isLate {
			return
		}
		w.overdueAt = overdueAt
		l.move(w, late)
	}
}
