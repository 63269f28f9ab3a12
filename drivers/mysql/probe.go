package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql/internal/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

const (
	// watchID is the persist id of the pools through which hosts are watched.
	watchID = "watch"
	// probeWait is how long a watcher queues under one account, before it tries another.
	probeWait = 2 * time.Second

	roleQuery = "SHOW GLOBAL VARIABLES WHERE Variable_name IN " +
		"('read_only', 'super_read_only', 'innodb_read_only', 'group_replication_group_name', 'wsrep_on')"
)

// probe is a watcher's connection. Its dial and each of its pings take a reading, so
// the pool's budgets, back-off and care for slow servers all apply to the watching.
type probe struct {
	// mu is held for each use of the session, since Registry.Kill can close a probe under its watcher.
	mu        sync.Mutex
	session   *session
	oldSyntax bool // the server is from before SHOW REPLICA STATUS
	finding

	barred atomic.Bool // it was closed because an operator off-boarded or blocked its account
}

// finding is the outcome of a probe's latest reading.
type finding struct {
	reading   roles.Reading
	unready   bool // a Galera node that is cut off from the others
	lagDenied bool // to this login
}

// prober is the connector of probes.
type prober struct {
	connector *connector
	*driverapi.Attachment[pool.Lease[*probe]]
}

// borrowProbe returns a probe of the member's host, which has just taken a reading with the
// member's account.
func (m *member) borrowProbe(ctx context.Context) (pool.Lease[*probe], error) {
	key := m.pool.Key()
	key.Options = keyhash.NewSecret(key.PersistID + " watch " + key.Options.Reveal())
	key.Database = ""
	key.PersistID = watchID
	probes, err := pool.For(key, prober{m.connector, new(driverapi.Attachment[pool.Lease[*probe]])}, pool.Options{
		Registry:    m.options.Registry,
		MaxOpen:     2, // The second is for a dial beside a silent ping.
		PingTimeout: m.options.PingTimeout,
		DialTimeout: m.options.DialTimeout,
		IdleTimeout: m.options.IdleTimeout,
		WaitTimeout: max(probeWait, m.options.PingTimeout),
	})
	if err != nil {
		return pool.Lease[*probe]{}, err
	}
	return probes.Acquire(ctx)
}

func (c prober) Dial(ctx context.Context) (*probe, error) { return c.DialInto(ctx, nil) }

func (c prober) DialInto(ctx context.Context, slot driverapi.Slot) (*probe, error) {
	// The DSN's variables could hide rows, as sql_select_limit does.
	s, err := c.connector.login(ctx, withoutDatabase, func(cfg *gomysql.Config) { cfg.Params = nil })
	if err != nil {
		return nil, err
	}
	s.slot = slot
	p := &probe{session: s}
	rows, _, err := s.ask(ctx, threadQuery)
	if len(rows) > 0 {
		p.reading.Run = rows[0][1]
	}
	if err == nil {
		err = c.Ping(ctx, p)
	}
	if err != nil {
		s.logOut()
		return nil, err
	}
	return p, nil
}

func (c prober) Classify(err error) pool.Fault { return c.connector.Classify(err) }

func (c prober) Close(p *probe) error {
	// Offboard refuses callers only until its pools are empty, so there is no later time to ask.
	access := c.Port().Access()
	p.barred.Store(access == driverapi.Blocked || access == driverapi.Offboarded)
	if !p.mu.TryLock() {
		p.session.hangUp()
		p.mu.Lock()
	}
	defer p.mu.Unlock()
	p.session.logOut()
	return nil
}

func (c prober) Ping(ctx context.Context, p *probe) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	pulse := &c.connector.server.pulse
	r := roles.Reading{At: now(), Run: p.reading.Run}
	pulse.asking()
	variables, err := p.session.roleVariables(ctx)
	pulse.heard(err)
	if err != nil {
		return err
	}
	r.Took = now() - r.At
	r.Writable = !isReadOnly(variables)

	galera := isOn(variables["wsrep_on"])
	if galera {
		rows, _, err := p.session.ask(ctx, "SHOW GLOBAL STATUS LIKE 'wsrep_ready'")
		if err != nil {
			return err
		}
		p.unready = len(rows) > 0 && !isOn(rows[0][1])
	}
	// These follow their primary by other means, of which SHOW REPLICA STATUS knows nothing.
	otherMeans := galera || isOn(variables["innodb_read_only"]) || variables["group_replication_group_name"] != ""
	if !r.Writable && !p.lagDenied {
		if err := p.readReplication(ctx, &r, otherMeans); err != nil {
			return err
		}
	}
	p.reading = r
	return ctx.Err()
}

func (s *session) roleVariables(ctx context.Context) (map[string]string, error) {
	rows, refusal, err := s.ask(ctx, roleQuery)
	variables := make(map[string]string)
	for _, row := range rows {
		variables[row[0]] = row[1]
	}
	if variables["read_only"] == "" {
		return nil, cmp.Or(err, refusal, errors.New("the server does not show read_only"))
	}
	return variables, nil
}

// readReplication sets r's Replication and Lag to those of the worst channel.
func (p *probe) readReplication(ctx context.Context, r *roles.Reading, otherMeans bool) error {
	query := "SHOW REPLICA STATUS"
	if p.oldSyntax {
		query = "SHOW SLAVE STATUS"
	}
	err := p.session.eachRow(ctx, query, func(columns []string, row []driver.Value) {
		replication, lag := readChannel(columns, row)
		r.Replication = max(r.Replication, replication)
		r.Lag = max(r.Lag, lag)
	})
	switch code := errorNumber(err); {
	case code == errSyntax && !p.oldSyntax:
		p.oldSyntax = true
		return p.readReplication(ctx, r, otherMeans)
	case code == errNeedsPrivilege, code == errSyntax:
		p.lagDenied = true
		return nil
	case r.Replication == roles.Unknown && !otherMeans:
		r.Replication = roles.Stopped
	}
	return err
}

func readChannel(columns []string, row []driver.Value) (roles.Replication, time.Duration) {
	var behind, receiver, applier string
	for i, column := range columns {
		switch {
		case strings.HasPrefix(column, "Seconds_Behind_"):
			behind = text(row[i])
		case strings.HasSuffix(column, "_IO_Running"):
			receiver = text(row[i])
		case strings.HasSuffix(column, "_SQL_Running"):
			applier = text(row[i])
		}
	}
	switch {
	case applier != "Yes" || receiver == "No":
		return roles.Stopped, 0
	case receiver != "Yes" || behind == "":
		return roles.Reconnecting, 0
	}
	return roles.Running, time.Duration(number(behind)) * time.Second
}
