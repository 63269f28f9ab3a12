package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/killqueue"
	"github.com/pconn/pconn/pool"
)

const (
	// killTimeout bounds a killer's login, and each of its kills.
	killTimeout = 3 * time.Second
	// maxKillTries bounds the kills of one thread by one killer. The server's value of
	// serverRun can move on between the question and the kill, though rarely twice.
	maxKillTries = 3
)

// killConfig has small batches, since each kill is a round trip, which the account's other
// killers can make meanwhile.
var killConfig = killqueue.Config{Batch: 16, PerAccount: killqueue.MaxKillers}

// tagAttribute is the connection attribute that holds a thread's tag.
const tagAttribute = "pconn_tag"

var errTagsHidden = errors.New("the server does not show whose thread it is; turn performance_schema on, or dial through Config.Dial")

// thread names the server's end of a connection. The id alone does not: after a
// restart, or behind a balancer, it is someone else's.
type thread struct {
	id  int64
	run string // the value of serverRun; empty if the thread must not be killed
	tag string // set if pconn has not seen the greeting, which would have proved the id
}

// startKill queues the session's thread, once. Close waits for the outcome.
func (s *session) startKill() {
	c, slot, target := s.connector, s.slot, s.thread
	if c.noKill && slot != nil {
		slot.LeftRunning()
	}
	if s.killed != nil || c.noKill {
		return
	}
	if target.run == "" { // The dial has logged why.
		countMiss(slot)
		over := make(chan struct{})
		close(over)
		s.killed = over
		return
	}
	s.killed = c.server.kills.Add(killqueue.Order[thread]{
		Target:  target,
		Account: c.account,
		LogIn:   func() (killqueue.Killer[thread], error) { return c.newKiller(slot) },
		Missed: func(reason error) {
			countMiss(slot)
			c.noteMiss(reason)
		},
	})
}

func countMiss(slot driverapi.Slot) {
	if slot != nil {
		slot.KillMissed()
	}
}

// noteMiss logs each kind of reason once for each server.
func (c *connector) noteMiss(reason error) {
	kind := fmt.Sprint("missed kill ", errorNumber(reason), errors.Is(reason, killqueue.ErrOtherServer), errors.Is(reason, errTagsHidden))
	if c.server.isFirst(kind) {
		c.log.Warn("pconn: a cancelled statement could not be killed and may still run; further ones are only counted",
			"server", c.server.name, "pool", c.name, "error", reason.Error())
	}
}

// killer is a login beyond the budget, which ends other threads of its account.
type killer struct {
	session *session
	release func() // of the overdraft
}

func (c *connector) newKiller(slot driverapi.Slot) (killqueue.Killer[thread], error) {
	k := &killer{release: overdraw(slot)}
	defer func() { // A callback may panic.
		if k.session == nil {
			k.release()
		}
	}()
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	s := &session{connector: c, slot: slot}
	err := s.login(ctx, withoutDatabase)
	if err == nil {
		k.session = s
		return k, nil
	}
	switch c.Classify(err) {
	case pool.FaultServerFull, pool.FaultAccountFull:
		return nil, killqueue.FullError{Err: err}
	case pool.FaultServer:
		return nil, killqueue.DownError{Err: err}
	}
	return nil, err
}

// overdraw counts a socket beyond the budget. A login outside any pool has no slot to count it by.
func overdraw(slot driverapi.Slot) (release func()) {
	if slot == nil {
		return func() {}
	}
	return slot.Overdraw()
}

func (k *killer) LogOut() {
	defer k.release()
	k.session.logOut()
}

func (k *killer) Kill(threads []thread) []error {
	outcomes := make([]error, len(threads))
	var broken error
	for i, t := range threads {
		if broken != nil {
			outcomes[i] = broken
			continue
		}
		if outcomes[i] = k.kill(t); !k.session.conn.IsValid() {
			broken = cmp.Or(outcomes[i], context.DeadlineExceeded)
		}
	}
	return outcomes
}

// kill returns nil only if the thread is known to have ended, now or earlier.
func (k *killer) kill(t thread) error {
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	if t.tag == "" { // Nearly always the run is still what it was, so there is no need to ask.
		if inRun, err := k.killInRun(ctx, t.id, t.run); inRun || err != nil {
			return err
		}
	}
	for range maxKillTries {
		run, same, err := k.session.followRun(ctx, t.run)
		if !same {
			return cmp.Or(err, killqueue.ErrOtherServer)
		}
		if t.tag != "" {
			if tagged, err := k.findTag(ctx, t); !tagged {
				return err
			}
		}
		if inRun, err := k.killInRun(ctx, t.id, run); inRun || err != nil {
			return err
		}
	}
	return killqueue.ErrOtherServer
}

// killInRun ends a thread if the server is in that run. The proof of the server's run and the
// kill are one statement, so that nothing can send them to different servers. No thread has the id 0.
func (k *killer) killInRun(ctx context.Context, id int64, run string) (inRun bool, err error) {
	_, err = k.session.conn.ExecContext(ctx, fmt.Sprintf("KILL IF(%s = X'%x', %d, 0)", serverRun, run, id), nil)
	if refusal := serverRefusal(err); refusal != nil && refusal.Number == errNoSuchThread {
		// In every language, the message names the id that the server looked for.
		return strings.Contains(refusal.Message, strconv.FormatInt(id, 10)), nil
	}
	return err == nil, err
}

// findTag reports whether the thread still serves the client that logged in with its tag.
func (k *killer) findTag(ctx context.Context, t thread) (bool, error) {
	rows, refusal, err := k.session.ask(ctx, fmt.Sprintf("SELECT COUNT(*), SUM(PROCESSLIST_ID = %d AND ATTR_VALUE = '%s') "+
		"FROM performance_schema.session_account_connect_attrs WHERE ATTR_NAME = '%s' LIMIT 1", t.id, t.tag, tagAttribute))
	if err != nil {
		return false, err
	}
	if refusal != nil || len(rows) == 0 || number(rows[0][0]) == 0 { // The killer has a tag too.
		return false, errTagsHidden
	}
	return number(rows[0][1]) > 0, nil
}
