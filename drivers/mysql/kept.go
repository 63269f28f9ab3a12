package mysql

import (
	"errors"
	"strings"

	"github.com/pconn/pconn/drivers/mysql/internal/scan"
	"github.com/pconn/pconn/internal/sqlconn"
)

// ErrSessionLost refuses the next statement of a source with KeepSessions, after a
// connection has gone that held a transaction, a lock or a setting. That statement has
// not run. Those after it run in a new session.
var ErrSessionLost = errors.New("pconn: the kept session was lost with its connection, and its transaction rolled back; start over")

// keptState is what a session holds under KeepSessions.
type keptState struct {
	changed bool // for good: a variable, a lock, a temporary table
	inTx    bool // one that a statement has opened
	ending  bool // the latest statement ends it, unless that fails
	atStake bool // either was so when the last lease ended
}

func (s *session) noteKept(statement sqlconn.Statement, effect scan.Effect, tx sqlconn.TxState) {
	c, k := s.connector, &s.kept
	// With several sessions nobody can count on what a procedure has left in one, and
	// each that had served a CALL would be withheld from the other keys for good.
	routineMayChange := effect.Calls() && !c.cleanRoutines && c.singleSession
	changes := effect.Changes() && !setsOnlyTimeout(statement.Text, effect)
	beginsImplicitly := s.settings.manualCommit && tx == sqlconn.NoTx
	k.settle()
	k.changed = k.changed || statement.Unseen || routineMayChange || changes
	k.inTx = k.inTx || effect.Begins() || beginsImplicitly
	k.ending = effect.Ends()
}

// setsOnlyTimeout reports whether a statement only says when its session is to end.
func setsOnlyTimeout(query string, effect scan.Effect) bool {
	settings := scan.Settings(query)
	return effect.OnlySession() && !strings.Contains(query, ";") && len(settings) == 1 && settings[0].Name == "wait_timeout"
}

func (k *keptState) failed() { k.ending = false }

func (k *keptState) holdsSomething() bool {
	k.settle()
	return k.changed || k.inTx
}

func (k *keptState) settle() {
	k.inTx = k.inTx && !k.ending
	k.ending = false
}

// Keeps implements driverapi.Keeper.
func (*connector) Keeps(r *sqlconn.Real) bool { return sessionOf(r).kept.atStake }

// setAtStake records whether the session holds something that its owner would miss.
func (s *session) setAtStake(atStake bool) {
	switch {
	case atStake && !s.kept.atStake:
		s.connector.kept.addStake(s.tenant, 1)
	case !atStake && s.kept.atStake:
		s.connector.kept.addStake(s.tenant, -1)
	}
	s.kept.atStake = atStake
}
