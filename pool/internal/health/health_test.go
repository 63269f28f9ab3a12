package health

import (
	"errors"
	"testing"
	"time"
)

const (
	ms    = time.Millisecond
	start = time.Hour
)

var errDial = errors.New("no")

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestPausesDoubleUpToASecond(t *testing.T) {
	var b Backoff
	now := start
	for i := range 100 {
		b.Refuse(errDial, now)
		until := b.Until
		b.Refuse(errDial, now)
		longest := min(10*ms<<min(i, 10), time.Second)
		if pause := b.Until - now; pause <= longest/2 || pause > longest || b.Until != until {
			t.Fatalf("failure %d pauses for %v, or one beside it counts again", i+1, pause)
		}
		equal(t, "refuses until its end", [2]bool{b.Refuses(b.Until - 1), b.Refuses(b.Until)}, [2]bool{true, false})
		now = b.Until
	}
}

func TestAKeysTurns(t *testing.T) {
	var k Key
	equal(t, "at first, and with 10 connections", [2]int{k.Turns(1, 0, start), k.Turns(1, 10, start)}, [2]int{3, 13})
	k.Refuse(errDial, start)
	equal(t, "in a pause, and after it", [2]int{k.Turns(0, 10, start), k.Turns(0, 10, k.Until)}, [2]int{0, 1})
	for failures := 1; failures < 6; failures++ {
		equal(t, "brief", k.IsWorthWaitingFor(time.Hour), failures <= 3)
		k.Refuse(errDial, k.Until)
	}
}

func TestAFullAccountRefusesOnlyWhenWaitingIsOfNoUse(t *testing.T) {
	refusesAfter := func(k *Key, conns int) int {
		for tries := 1; tries < 10; tries++ {
			now := max(k.Until, start)
			if k.AccountFull(errDial, conns, now); k.Refuses(now) {
				return tries
			}
		}
		return -1
	}
	equal(t, "tries, if others hold it all", refusesAfter(new(Key), 0), 4)
	var k, giver Key
	equal(t, "tries, if this process holds some", refusesAfter(&k, 5), -1)
	k.TakePlaceOf(&giver)
	equal(t, "the giver stays out of the gap", giver.Paused(k.Until) && !giver.Refuses(k.Until), true)
	equal(t, "a second place", k.MayTakePlace(), false)
	equal(t, "tries after taking a place", refusesAfter(&k, 5), 3)
}

// dialAll starts all the dials that the server allows.
func dialAll(s *Server, now time.Duration) (dials int) {
	for free, _ := s.Turns(64, now); free > 0; free, _ = s.Turns(64, now) {
		s.DialStarted(now)
		dials++
	}
	return dials
}

func TestAServersTurns(t *testing.T) {
	var s Server
	equal(t, "before it has proved to be up", dialAll(&s, start), 8)
	_, next := s.Turns(64, start)
	equal(t, "the next", next, start+100*ms)
	equal(t, "by then", dialAll(&s, next), 1)
	s.DialEnded(next)
	s.DialSucceeded(next, next+ms)
	equal(t, "once it has", dialAll(&s, next+ms), 56)
	equal(t, "at its limit", s.AtLimit(64, next+ms), true)
	equal(t, "when the first have been stuck for a second", dialAll(&s, start+time.Second), 8)
	equal(t, "dialing since", [2]bool{s.DialingSince(start + time.Second), s.DialingSince(start + time.Second + 1)}, [2]bool{true, false})
}

func TestItTakesTwoKeysToBackOffAServer(t *testing.T) {
	var s Server
	var a, b Key
	s.DialSucceeded(start, start)
	for _, k := range []*Key{&a, &b} {
		s.Unreachable(k, 2, errDial, start-1, start)
	}
	equal(t, "after dials from before a good one", s.Paused(start), false)
	for range 3 {
		s.Unreachable(&a, 2, errDial, start, start)
	}
	equal(t, "after one key", [2]bool{a.Refuses(start), s.Paused(start)}, [2]bool{true, false})
	s.Unreachable(&b, 2, errDial, start, start)
	equal(t, "after two", s.Refuses(start), true)
	equal(t, "dials after the pause", dialAll(&s, s.Until), 1)
	s.DialSucceeded(start, start)
	equal(t, "after a good one", s.Paused(start), false)

	var alone Server
	for range 2 {
		alone.Unreachable(&a, 1, errDial, start, start)
	}
	equal(t, "with only one key", alone.Refuses(start), true)
}

func TestAFullServersCeiling(t *testing.T) {
	var s Server
	ceiling := func(now time.Duration) int { sockets, _ := s.Ceiling(now); return sockets }
	s.Full(errDial, 9, start-ms, start)
	s.Full(errDial, 8, start-ms, start+ms)
	equal(t, "after dials that failed together", ceiling(start+ms), 8)
	s.Full(errDial, 7, start+ms, start+2*ms)
	equal(t, "after a replacement", ceiling(start+2*ms), 8)
	equal(t, "callers are refused", s.Refuses(start+2*ms), false)
	equal(t, "a second later", ceiling(start+time.Second), 0)

	var taken Server
	for tries, now := 1, start; tries <= 4; tries, now = tries+1, taken.Until {
		taken.Full(errDial, 0, now, now)
		equal(t, "refuses, while others hold it all", taken.Refuses(now), tries == 4)
	}
}

func TestAQuickLoginTellsADeadSocketFromASlowServer(t *testing.T) {
	var s Server
	equal(t, "with no login", s.QuickBeside(start), false)
	s.DialSucceeded(start+time.Second, start+1010*ms)
	equal(t, "beside an older ping, and a recent one", [2]bool{s.QuickBeside(start), s.QuickBeside(start + 995*ms)}, [2]bool{true, false})
	s.DialSucceeded(start+time.Second, start+3*time.Second)
	equal(t, "a slow login", s.QuickBeside(start), false)

	s.AnsweredLate(time.Second, start)
	equal(t, "slow", [2]time.Duration{s.Slow(start), s.Slow(start + 10*time.Second)}, [2]time.Duration{time.Second, 0})
}
