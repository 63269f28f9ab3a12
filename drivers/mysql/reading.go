package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/gtid"
	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
)

const (
	roleQuery = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('read_only', 'super_read_only', 'innodb_read_only', 'offline_mode', " +
		"'gtid_mode', 'gtid_domain_id', 'log_bin', 'server_uuid', 'group_replication_group_name', 'wsrep_on', 'wsrep_reject_queries')"
	galeraQuery       = "SHOW GLOBAL STATUS WHERE Variable_name IN ('wsrep_ready', 'wsrep_local_state', 'Uptime')"
	groupMembersQuery = "SELECT MEMBER_ID, MEMBER_STATE FROM performance_schema.replication_group_members"

	// galeraSynced is the value of wsrep_local_state on a node that keeps up.
	galeraSynced = "4"

	errTableDenied = 1142
)

// variables are a server's, by name.
type variables map[string]string

func (v variables) mariaDB() bool { return v["gtid_domain_id"] != "" }

// questioner asks a host about itself, on one connection.
type questioner struct {
	session *session
	run     string // asked once
	// refused counts the spellings of a replica's status that the server does not know.
	refused int
}

// read takes a reading. A question that the server refuses leaves its part of that unknown.
func (q *questioner) read(ctx context.Context) (roles.Reading, error) {
	pulse := &q.session.connector.server.pulse
	r := roles.Reading{At: time.Now()}
	pulse.asking()
	v, err := q.session.roleVariables(ctx)
	pulse.heard(err)
	if err != nil {
		return r, err
	}
	r.RoundTrip = time.Since(r.At)
	r.Writable = !isReadOnly(v)
	if isOn(v["offline_mode"]) { // An administrator's account is let in, and no tenant's.
		r.OutOfService = "offline_mode is ON"
	}

	pulse.asking()
	for _, step := range []func(context.Context, variables, *roles.Reading) error{q.readGalera, q.readRun, q.readPosition, q.readReplication, q.readGroup} {
		if r.OutOfService != "" {
			break
		}
		if err := step(ctx, v, &r); err != nil {
			return r, err
		}
	}
	pulse.heard(nil)
	return r, ctx.Err()
}

func (s *session) roleVariables(ctx context.Context) (variables, error) {
	v, refusal, err := s.askPairs(ctx, roleQuery)
	if v["read_only"] == "" {
		return nil, cmp.Or(err, refusal, errors.New("the server does not show read_only"))
	}
	return v, nil
}

// askPairs is ask for a query whose rows are names and values.
func (s *session) askPairs(ctx context.Context, query string) (pairs map[string]string, refusal, err error) {
	rows, refusal, err := s.ask(ctx, query)
	pairs = make(map[string]string, len(rows))
	for _, row := range rows {
		pairs[row[0]] = row[1]
	}
	return pairs, refusal, err
}

func (q *questioner) readRun(ctx context.Context, _ variables, r *roles.Reading) error {
	if q.run == "" {
		rows, _, err := q.session.ask(ctx, threadQuery)
		if len(rows) == 0 {
			return err
		}
		q.run = steadyRun(rows[0][1])
	}
	r.Run = q.run
	return nil
}

func (q *questioner) readGalera(ctx context.Context, v variables, r *roles.Reading) error {
	if !isOn(v["wsrep_on"]) {
		return nil
	}
	status, _, err := q.session.askPairs(ctx, galeraQuery)
	r.Galera, r.Uptime = roles.Unsynced, time.Duration(number(status["Uptime"]))*time.Second
	switch rejects := v["wsrep_reject_queries"]; {
	case rejects != "" && !strings.EqualFold(rejects, "NONE"):
		r.OutOfService = "wsrep_reject_queries is set"
	case status["wsrep_ready"] != "" && !isOn(status["wsrep_ready"]):
		r.OutOfService = "wsrep_ready is OFF"
	case status["wsrep_local_state"] == galeraSynced:
		r.Galera = roles.Synced
	}
	return err
}

// readPosition asks for the host's GTIDs, where they can be compared with another host's.
// SHOW VARIABLES would cut a long value short.
func (q *questioner) readPosition(ctx context.Context, v variables, r *roles.Reading) error {
	var variable string
	parse := gtid.ParseMariaDB
	switch {
	case r.Galera != roles.NotGalera, isOn(v["innodb_read_only"]): // They follow by other means.
		return nil
	case r.Writable && !isOn(v["log_bin"]): // Its writes get no numbers.
		return nil
	case strings.EqualFold(v["gtid_mode"], "ON"): // In any other mode, some transactions have none.
		variable, parse = "gtid_executed", gtid.ParseMySQL
	case v.mariaDB() && !r.Writable:
		variable = "gtid_slave_pos"
	case v.mariaDB():
		variable = "gtid_binlog_pos"
	default:
		return nil
	}
	rows, _, err := q.session.ask(ctx, "SELECT 1, @@GLOBAL."+variable)
	if len(rows) > 0 {
		r.Position = parse(rows[0][1])
	}
	return err
}

// readReplication sets r's Replication and Lag to those of the worst channel.
func (q *questioner) readReplication(ctx context.Context, v variables, r *roles.Reading) error {
	if r.Writable {
		return nil
	}
	queries, privilege := []string{"SHOW REPLICA STATUS", "SHOW SLAVE STATUS"}, "REPLICATION CLIENT"
	if v.mariaDB() { // Without ALL it leaves out the named connections.
		queries, privilege = []string{"SHOW ALL REPLICAS STATUS", "SHOW ALL SLAVES STATUS"}, "REPLICA MONITOR"
	}
	var channels []channel
	for ; q.refused < len(queries); q.refused++ {
		err := q.session.eachRow(ctx, queries[q.refused], func(columns []string, row []driver.Value) {
			channels = append(channels, readChannel(columns, row))
		})
		switch code := errorNumber(err); {
		case code == errSyntax:
			continue
		case code == errNeedsPrivilege:
			r.MissingGrant = roles.Grant{Privilege: privilege, Hides: "whether a replica has stopped, nor its lag where there are no GTIDs"}
			return nil
		case err != nil:
			return err
		}
		return q.sumUp(ctx, channels, v, r)
	}
	return nil
}

func (q *questioner) sumUp(ctx context.Context, channels []channel, v variables, r *roles.Reading) error {
	// These follow their primary by other means, of which a replica's status knows nothing.
	otherMeans := r.Galera != roles.NotGalera || isOn(v["innodb_read_only"]) || v["group_replication_group_name"] != ""
	if len(channels) == 0 && !otherMeans {
		r.Replication = roles.Stopped
	}
	for _, c := range channels {
		lag, err := q.lagOf(ctx, c)
		if err != nil {
			return err
		}
		r.Replication, r.Lag = max(r.Replication, c.replication), max(r.Lag, lag)
	}
	return nil
}

// channel is a row of a replica's status.
type channel struct {
	replication roles.Replication
	behind      time.Duration
	// Of a channel that is reconnecting.
	lastError, lastErrorAt string
	retryEvery             time.Duration
}

func readChannel(columns []string, row []driver.Value) (c channel) {
	var behind, receiver, applier string
	for i, column := range columns {
		switch value := text(row[i]); {
		case strings.HasPrefix(column, "Seconds_Behind_"):
			behind = value
		case strings.HasSuffix(column, "_IO_Running"):
			receiver = value
		case strings.HasSuffix(column, "_SQL_Running"):
			applier = value
		case column == "Last_IO_Error":
			c.lastError = value
		case column == "Last_IO_Error_Timestamp":
			c.lastErrorAt = value
		case column == "Connect_Retry":
			c.retryEvery = time.Duration(number(value)) * time.Second
		}
	}
	switch {
	case applier != "Yes" || receiver == "No":
		c.replication = roles.Stopped
	case receiver != "Yes" || behind == "":
		c.replication = roles.Reconnecting
	default:
		c.replication, c.behind = roles.Running, time.Duration(number(behind))*time.Second
	}
	return c
}

var (
	// attemptNumber matches MySQL's count of the tries to reach a primary, in either of its wordings.
	attemptNumber = regexp.MustCompile(`(?:This was attempt|  retries:) (\d{1,9})`)
	errorTime     = regexp.MustCompile(`^\d{6} \d\d:\d\d:\d\d$`)
)

// lagOf returns a channel's lag. For one that is reconnecting, that is the time since its first
// failed try, or 0 if the server does not say.
func (q *questioner) lagOf(ctx context.Context, c channel) (time.Duration, error) {
	if c.replication != roles.Reconnecting {
		return c.behind, nil
	}
	attempt := attemptNumber.FindStringSubmatch(c.lastError)
	if attempt == nil || !errorTime.MatchString(c.lastErrorAt) {
		return 0, nil
	}
	rows, _, err := q.session.ask(ctx, "SELECT 1, TIMESTAMPDIFF(SECOND, STR_TO_DATE('"+c.lastErrorAt+"', '%y%m%d %H:%i:%s'), "+
		"CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM'))")
	if len(rows) == 0 {
		return 0, err
	}
	sinceLastTry := time.Duration(max(number(rows[0][1]), 0)+1) * time.Second // rounded up
	return time.Duration(max(number(attempt[1])-1, 0))*c.retryEvery + sinceLastTry, nil
}

// readGroup asks a member of Group Replication whether it is online, and with the majority.
func (q *questioner) readGroup(ctx context.Context, v variables, r *roles.Reading) error {
	if v["group_replication_group_name"] == "" {
		return nil
	}
	members, refusal, err := q.session.askPairs(ctx, groupMembersQuery)
	if errorNumber(refusal) == errTableDenied {
		r.MissingGrant = roles.Grant{
			Privilege: "SELECT ON performance_schema.replication_group_members",
			Hides:     "whether a member has left its group, or is in a minority",
		}
	}
	if err != nil || refusal != nil {
		return err
	}
	reachable := 0
	for _, state := range members {
		if state == "ONLINE" || state == "RECOVERING" {
			reachable++
		}
	}
	online := members[v["server_uuid"]] == "ONLINE"
	inMinority := online && 2*reachable <= len(members)
	switch {
	case inMinority && r.Writable:
		r.OutOfService = "it is in a minority of its group"
	case r.Writable:
	case inMinority:
		r.Replication = roles.Stopped
	case online:
		r.MissingGrant = roles.Grant{} // It needs no channel.
	case r.Replication == roles.Unknown: // It has left its group, and follows nobody else.
		r.Replication = roles.Stopped
	}
	return nil
}
