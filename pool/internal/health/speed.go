package health

import "time"

const (
	// slowFor is how long a late answer is remembered.
	slowFor = 10 * time.Second
	// slowLogin is a login beside which the cost of one more goroutine is nothing.
	slowLogin = 200 * time.Millisecond
	// quickestFor is how long the quickest login is.
	quickestFor = time.Second
)

// Speed tells a slow server from a dead socket. A ping that is late proves neither, but a
// login takes several round trips: if one is quick beside it, the socket is dead.
type Speed struct {
	// LoginTime is how long logins have lately taken.
	LoginTime time.Duration
	// LoggedInAt is when the last of them ended.
	LoggedInAt time.Duration

	lastLogin               time.Duration // when that one began
	quickest, quickestUntil time.Duration
	slow, slowUntil         time.Duration
	cutOffUntil             time.Duration
}

func (s *Speed) loggedIn(started, now time.Duration) {
	s.LoginTime = Average(s.LoginTime, now-started)
	s.lastLogin, s.LoggedInAt = started, now
	if now-started <= s.quickest || now >= s.quickestUntil {
		s.quickest, s.quickestUntil = now-started, now+quickestFor
	}
}

// QuickestLogin tells how far away the server is. LoginTime also grows when it is busy.
func (s *Speed) QuickestLogin() time.Duration { return s.quickest }

// Average moves a running average, which is 0 at first, toward a new sample.
func Average(average, sample time.Duration) time.Duration {
	if average == 0 {
		return sample
	}
	return average + (sample-average)/4
}

// AnsweredLate notes a ping that was raced, or the login beside it, that took that long.
func (s *Speed) AnsweredLate(took, now time.Duration) { s.slow, s.slowUntil = took, now+slowFor }

// Slow returns how long the server has lately taken over a late answer, or 0.
func (s *Speed) Slow(now time.Duration) time.Duration {
	if now < s.slowUntil {
		return s.slow
	}
	return 0
}

// QuickBeside tells whether a login has been quick while a ping that began then stayed silent.
func (s *Speed) QuickBeside(ping time.Duration) bool {
	return s.LoggedInAt-s.lastLogin < s.lastLogin-ping
}

// PingCutOff notes a ping that its caller did not wait for.
func (s *Speed) PingCutOff(now time.Duration) { s.cutOffUntil = now + slowFor }

// CutsPingsOff tells whether that has happened lately, or is to be expected after a slow login.
func (s *Speed) CutsPingsOff(now time.Duration) bool {
	return now < s.cutOffUntil || s.SlowLogin(now) > 0
}

// SlowLogin returns how long the last login took, if that was long and lately. Otherwise it returns 0.
func (s *Speed) SlowLogin(now time.Duration) time.Duration {
	if took := s.LoggedInAt - s.lastLogin; took >= slowLogin && now < s.LoggedInAt+slowFor {
		return took
	}
	return 0
}
