package sched

// Answer is something for the scheduler's owner to do.
type Answer struct {
	Kind   AnswerKind
	Reason CloseReason
	Pool   ID
	Waiter ID
	Conn   *Conn
	Class  int
}

// AnswerKind says what to do, and which fields of the answer are set.
type AnswerKind uint8

const (
	// Grant ends the wait of Waiter with Conn, which is now of the waiter's pool.
	Grant AnswerKind = iota
	// Refuse ends the wait of Waiter. [Waiter.Refusal] says why.
	Refuse
	// Dial is for a new Conn of Pool, for the Class at that index. Waiter is the one who caused it, or NoID.
	Dial
	// AbandonDial cancels the dial of Conn, whose end must still be reported.
	AbandonDial
	// Close closes Conn for that Reason. Report its end with [Conn.Freed].
	Close
	// Clean has the connector reset Conn. Report its end with [Conn.Readied] or [Conn.Close].
	Clean
	// Recall asks one spare socket back from Conn.
	Recall
	// GiveUpPing breaks off the late ping of Conn.
	GiveUpPing
	// Forget says that Pool was unused, and has left the scheduler.
	Forget
	// Wake asks for a call of [Scheduler.Tick] at [Scheduler.WakeAt], in place of any earlier request.
	Wake
)

// NoID stands for nobody.
const NoID ID = -1

func (s *Scheduler) answer(a Answer) { s.answers = append(s.answers, a) }

// CloseReason says why a connection is closed. pool.Stats explains each.
type CloseReason uint8

// StillGood is the absence of a reason.
const (
	StillGood CloseReason = iota
	ClosedDiscarded
	ClosedDirty
	ClosedIdle
	ClosedLifetime
	ClosedReclaimed
	ClosedOverLimit
	ClosedByReset
	ClosedPingFailed
	ClosedPingAbandoned
	ClosedSuspect
	ClosedMoveFailed
	ClosedByKill
	ClosedByShutdown
)
