package mysql

// What would save closing the sessions that their borrowers have changed.
const (
	adviseSettings = "in place of SET, put the variable in the DSN or in PrepareSession; " +
		"in place of USE, give each database a source, with reuse=databases and mysql.NewRouter"
	adviseRoutines = "; if CALL leaves the session as it was, set cleanRoutines=true"
	adviseRenewal  = "on MySQL 8 or later, reuse=accounts renews a session on its socket"
)

// SessionAdvice implements driverapi.SessionAdviser. Its answers are constants, since each
// tenant's pool holds on to one.
func (c *connector) SessionAdvice() string {
	couldRenew := c.mayReuseAccounts && c.reuse.mode != ReuseAccounts
	switch {
	case c.sessions == FreshSessions && couldRenew:
		return adviseRenewal
	case c.sessions != CleanSessions: // The user has chosen what becomes of sessions.
		return ""
	case c.cleanRoutines && couldRenew:
		return adviseSettings + "; or, " + adviseRenewal
	case c.cleanRoutines:
		return adviseSettings
	case couldRenew:
		return adviseSettings + adviseRoutines + "; or, " + adviseRenewal
	}
	return adviseSettings + adviseRoutines
}
