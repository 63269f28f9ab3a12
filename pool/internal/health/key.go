package health

import "time"

const (
	// firstKeyTurns is how many dials a key with no connection may run at once. Each
	// connection that it has adds one, so a burst is met in a few rounds, while a key
	// whose dials are stuck ties up few slots.
	firstKeyTurns = 4
	// briefFailures is how many failures in a row leave a pause of at most 40 ms.
	briefFailures = 3
	// missingPause is the longest pause of a key whose database is missing. Its callers wait it out.
	missingPause = 250 * time.Millisecond
	// slowFailure is how long a dial must take to fail, for its slot to be missed by others. That
	// may happen to any key once, so the first time it takes a verySlowFailure.
	slowFailure     = 250 * time.Millisecond
	verySlowFailure = time.Second
)

// Key is the health of one key's dials. The zero value is well.
type Key struct {
	Backoff
	slowToFail, missing, wrongPassword bool // of the last failure
	tookPlace                          bool // another key of its account has given up a connection for it
}

// Turns returns how many more dials may start, beside those that are running and the
// connections that work. After a failure, dials go one at a time.
func (k *Key) Turns(running, working int, now time.Duration) int {
	switch {
	case k.Paused(now):
		return 0
	case !k.Well():
		return 1 - running
	}
	return firstKeyTurns + working - running
}

// Well tells whether nothing has failed since the last good dial. Only such a key may take
// over the connections of others, since a move that is refused costs the connection.
func (k *Key) Well() bool { return k.failures == 0 }

// Refused backs off a key whose dial, which began then, has failed by a fault of its own.
func (k *Key) Refused(err error, began, now time.Duration) { k.refuseFor(maxPause, err, began, now) }

// PasswordRefused is Refused for a wrong password.
func (k *Key) PasswordRefused(err error, began, now time.Duration) {
	k.Refused(err, began, now)
	k.wrongPassword = true
}

// Missing is Refused for a database that a program may be about to create.
func (k *Key) Missing(err error, began, now time.Duration) {
	k.refuseFor(missingPause, err, began, now)
	k.missing = true
}

func (k *Key) refuseFor(longest time.Duration, err error, began, now time.Duration) {
	threshold := slowFailure
	if k.Well() {
		threshold = verySlowFailure
	}
	k.pause(err, longest, now)
	k.refusing = true
	k.slowToFail, k.missing, k.wrongPassword = now-began >= threshold, false, false
}

// SlowToFail tells whether the last dial held its slot for long, and in vain.
func (k *Key) SlowToFail() bool { return k.slowToFail }

// HasWrongPassword tells whether the last dial was refused for its password.
func (k *Key) HasWrongPassword() bool { return k.wrongPassword }

// IsWorthWaitingFor tells whether a new caller with that deadline had better wait for a dial of its
// own than take the last one's error. Its program may just have mended the fault.
func (k *Key) IsWorthWaitingFor(deadline time.Duration) bool {
	return k.failures <= briefFailures || k.missing && k.Until < deadline
}

// AccountFull pauses a key whose account is at its limit. If no connection of the account
// can be had from this process, waiting is of no use, and after a few tries callers are refused.
func (k *Key) AccountFull(err error, accountConns int, now time.Duration) {
	if (accountConns == 0 || k.tookPlace) && k.failures >= fullTries-1 {
		k.Refuse(err, now)
	} else {
		k.pause(err, maxPause, now)
	}
}

// MayTakePlace tells whether another key of the account should give up a connection for
// this one. If one was not enough, the limit is not on open connections, and closing more
// would only destroy what works.
func (k *Key) MayTakePlace() bool { return !k.tookPlace }

// TakePlaceOf notes that the giver gives up a connection. It pauses the giver, so that it
// does not dial into the gap before this key has tried again.
func (k *Key) TakePlaceOf(giver *Key) {
	k.tookPlace = true
	k.failures = min(k.failures, 1)
	giver.Until = max(giver.Until, k.Until+4*fullPause)
	giver.refusing = false
}
