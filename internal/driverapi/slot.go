package driverapi

import "context"

// SlotDialer is a connector whose connections need their [Slot]. The pool calls DialInto
// in place of Dial, and with the same context.
type SlotDialer[C any] interface {
	DialInto(ctx context.Context, slot Slot) (C, error)
}

// Slot is a connection's place in the budgets. It follows the connection when that moves.
type Slot interface {
	// Extend takes a spare socket: one more for a connection that can do without it. It never
	// waits, and gets only room that no waiter needs. If there is none it returns false,
	// having begun to free some where that is fair, so try again shortly.
	//
	// When others need the room, recall is called once, on a goroutine of its own. Close
	// any one socket of the connection as soon as that harms no operation, then call
	// release. Calling release twice, or after the connection's Close, does nothing.
	Extend(recall func()) (release func(), ok bool)
	// Overdraw counts a login beyond the budget, such as one that kills cancelled
	// statements, in Info and the metrics. It works after the connection's Close too.
	// Shutdown waits for its release.
	Overdraw() (release func())
	// Linger says that cancelled work of the connection's borrower is still being killed. Until
	// release, Registry.Hold waits for that borrower's pool, wherever the connection goes meanwhile.
	Linger() (release func())
	// KillMissed counts a kill that may have left the connection's cancelled work running on
	// the server. Call it before the connector's Close returns, or while an Overdraw or a Linger is open.
	KillMissed()
	// LeftRunning is KillMissed for a user who has turned kills off. It fails a hold, and is not counted.
	LeftRunning()
}
