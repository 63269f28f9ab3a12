// Package drill writes to a MySQL cluster at a fixed rate while its primary changes, and
// keeps a ledger of what was acknowledged.
package drill

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pconn/pconn/internal/testing/server"
)

const (
	// Tenants write in turn, one each Interval.
	Tenants  = 50
	Interval = 5 * time.Millisecond
	// Deadline is that of each write.
	Deadline = 3 * time.Second

	// Database holds the ledger, and Password is that of every tenant.
	Database = "drill"
	Password = "drill"
)

// User returns a tenant's account.
func User(tenant int) string { return fmt.Sprint("drill", tenant) }

// Prepare makes the accounts and an empty ledger, and waits until all servers have them.
func Prepare(ctx context.Context, r *server.Replication) error {
	// The ledger has no key, so that a replayed write leaves a second row.
	statements := []string{"DROP DATABASE IF EXISTS drill", "CREATE DATABASE drill", "CREATE TABLE drill.ledger (id BIGINT)"}
	for tenant := range Tenants {
		statements = append(statements,
			"CREATE USER IF NOT EXISTS "+User(tenant)+" IDENTIFIED BY '"+Password+"'",
			"GRANT ALL ON drill.* TO "+User(tenant), "GRANT REPLICATION CLIENT ON *.* TO "+User(tenant))
	}
	for _, statement := range statements {
		if _, err := r.Admins[r.Primary].ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	var errs []error
	for i := range r.Admins {
		errs = append(errs, r.Await(ctx, i, r.Primary))
	}
	return errors.Join(errs...)
}

// Load is the tenants' writing.
type Load struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	writes []write // by id
}

type write struct {
	ended        time.Time // zero while it is under way
	acknowledged bool
}

// Start begins to write through each handle in turn.
func Start(dbs []*sql.DB) *Load {
	ctx, stop := context.WithCancel(context.Background())
	l := &Load{stop: stop}
	l.running.Go(func() {
		for id, began := 0, time.Now(); ctx.Err() == nil; id++ {
			l.mu.Lock()
			l.writes = append(l.writes, write{})
			l.mu.Unlock()
			l.running.Go(func() { l.write(dbs[id%len(dbs)], id) })
			time.Sleep(time.Until(began.Add(time.Duration(id+1) * Interval)))
		}
	})
	return l
}

func (l *Load) write(db *sql.DB, id int) {
	ctx, cancel := context.WithTimeout(context.Background(), Deadline)
	defer cancel()
	_, err := db.ExecContext(ctx, fmt.Sprintf("INSERT INTO ledger VALUES (%d)", id))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writes[id] = write{time.Now(), err == nil}
}

// Stop returns once every write has ended.
func (l *Load) Stop() {
	l.stop()
	l.running.Wait()
}

func (l *Load) sent() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.writes)
}

// Served follows Stop. It counts the writes that were acknowledged, and all of them.
func (l *Load) Served() (acknowledged, sent int) {
	for _, w := range l.writes {
		if w.acknowledged {
			acknowledged++
		}
	}
	return acknowledged, len(l.writes)
}

// Outcome is what became of the writes during an event, and for a while after it.
type Outcome struct {
	Writes, Failed int
	// Gap is the time from the end of the event to the next acknowledgement, or -1.
	Gap time.Duration
}

// During runs an event, which usually ends with a promotion, and watches for so long afterwards.
func (l *Load) During(ctx context.Context, afterwards time.Duration, event func() error) (Outcome, error) {
	first := l.sent()
	if err := event(); err != nil {
		return Outcome{}, err
	}
	over := time.Now()
	time.Sleep(afterwards)
	last := l.sent()

	var o Outcome
	err := server.Poll(ctx, func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		o = Outcome{Writes: last - first, Gap: -1}
		for _, w := range l.writes[first:last] {
			switch gap := w.ended.Sub(over); {
			case w.ended.IsZero():
				return errors.New("a write to end")
			case !w.acknowledged:
				o.Failed++
			case gap >= 0 && (o.Gap < 0 || gap < o.Gap):
				o.Gap = gap
			}
		}
		return nil
	})
	return o, err
}

// Audit follows Stop. It checks that the server has each acknowledged write, and none twice.
func (l *Load) Audit(ctx context.Context, admin *sql.DB) (acknowledged int, err error) {
	rows, err := admin.QueryContext(ctx, "SELECT id FROM drill.ledger")
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	copies := make(map[int]int)
	for rows.Next() {
		var id int
		if err := rows.Scan(&id); err != nil {
			return 0, err
		}
		copies[id]++
	}
	if err := rows.Err(); err != nil {
		return 0, err
	}
	for id, w := range l.writes {
		if copies[id] > 1 || w.acknowledged && copies[id] == 0 {
			return 0, fmt.Errorf("write %d is there %d times", id, copies[id])
		}
		if w.acknowledged {
			acknowledged++
		}
	}
	if acknowledged == 0 {
		return 0, errors.New("no write was acknowledged")
	}
	return acknowledged, nil
}
