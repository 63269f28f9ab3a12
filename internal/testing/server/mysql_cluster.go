package server

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"sync"
)

// MySQLClusterConfig describes three MySQL or MariaDB servers with GTID replication.
// The first is the primary.
type MySQLClusterConfig struct {
	// SemiSync makes the primary acknowledge only what a replica has received. That adds a
	// second to each promotion, and is for MySQL alone.
	SemiSync bool
}

// MySQLCluster is running. A member that is started again comes back read-only, and
// follows nobody.
type MySQLCluster struct {
	Members []*MySQL
	Replication
}

// Start starts the servers, and their replication.
func (c MySQLClusterConfig) Start(ctx context.Context) (_ *MySQLCluster, err error) {
	program, err := findMySQL(ctx)
	if err != nil {
		return nil, err
	}
	flags := []string{"--log-bin=binlog", "--relay-log=relay", "--sync-binlog=0", "--read-only=ON"}
	if program.mariaDB {
		flags = append(flags, "--skip-slave-start", "--log-slave-updates")
	} else {
		flags = append(flags, "--skip-replica-start", "--gtid-mode=ON", "--enforce-gtid-consistency=ON")
	}
	if c.SemiSync {
		flags = append(flags, "--plugin-load-add=semisync_source.so;semisync_replica.so",
			"--rpl-semi-sync-replica-enabled=ON", "--rpl-semi-sync-source-timeout=600000")
	}
	s := new(MySQLCluster)
	if s.Members, err = startThree(ctx, flags...); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	s.mariaDB, s.semiSync = program.mariaDB, c.SemiSync
	for _, m := range s.Members {
		s.Admins = append(s.Admins, m.Admin)
		s.Addrs = append(s.Addrs, m.Addr)
	}
	return s, s.Begin(ctx)
}

// Close kills the servers and removes their data.
func (s *MySQLCluster) Close() { closeAll(s.Members) }

// startThree starts servers with those flags, and the server_ids 1, 2 and 3.
func startThree(ctx context.Context, flags ...string) ([]*MySQL, error) {
	servers := make([]*MySQL, 3)
	errs := make([]error, len(servers))
	var starts sync.WaitGroup
	for i := range servers {
		starts.Go(func() {
			servers[i], errs[i] = MySQLConfig{Flags: append([]string{fmt.Sprint("--server-id=", i+1)}, flags...)}.Start(ctx)
		})
	}
	starts.Wait()
	if err := errors.Join(errs...); err != nil {
		closeAll(servers)
		return nil, err
	}
	return servers, nil
}

func closeAll(servers []*MySQL) {
	for _, s := range servers {
		if s != nil {
			s.Close()
		}
	}
}

// Replication does an operator's work on a primary and its replicas.
type Replication struct {
	// Admins are the servers' root accounts, and Addrs where the servers reach each other.
	Admins []*sql.DB
	Addrs  []string
	// Primary is the index of the server that was promoted last.
	Primary int

	mariaDB, semiSync bool
}

// pick returns the spelling of the servers' kind.
func (r *Replication) pick(mysql, mariaDB string) string {
	if r.mariaDB {
		return mariaDB
	}
	return mysql
}

func (r *Replication) run(ctx context.Context, i int, statements ...string) error {
	for _, statement := range statements {
		if _, err := r.Admins[i].ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("test server %s: %s: %w", r.Addrs[i], statement, err)
		}
	}
	return nil
}

// Begin makes the first server the primary of the others.
func (r *Replication) Begin(ctx context.Context) error {
	err := r.run(ctx, 0, "SET GLOBAL read_only = 0", "CREATE USER IF NOT EXISTS replicator IDENTIFIED BY 'replicator'", "GRANT REPLICATION SLAVE ON *.* TO replicator")
	if err != nil {
		return err
	}
	return r.Promote(ctx, 0)
}

// Demote makes server i read-only.
func (r *Replication) Demote(ctx context.Context, i int) error {
	return r.run(ctx, i, r.pick("SET GLOBAL super_read_only = 1", "SET GLOBAL read_only = 1"))
}

// Promote makes server i the primary of all that are running, with every write that
// any of them has. Its last step opens i for writes.
func (r *Replication) Promote(ctx context.Context, i int) error {
	// All are demoted before any replica stops. A demotion waits for the commits that are
	// under way, and those wait for a replica's receipt.
	var running, others []int
	for j, admin := range r.Admins {
		if admin.PingContext(ctx) != nil {
			continue
		}
		if err := r.Demote(ctx, j); err != nil {
			return err
		}
		running = append(running, j)
	}
	for _, j := range running {
		if err := errors.Join(r.awaitReceipts(ctx, j, "OFF"), r.settle(ctx, j)); err != nil {
			return err
		}
		if j != i {
			others = append(others, j)
		}
	}
	for _, j := range others {
		if err := r.catchUp(ctx, i, j); err != nil {
			return err
		}
	}
	if err := r.run(ctx, i, "STOP REPLICA", "RESET REPLICA ALL"); err != nil {
		return err
	}
	r.Primary = i
	if err := r.awaitReceipts(ctx, i, "ON"); err != nil {
		return err
	}
	for _, j := range others {
		if err := r.Follow(ctx, j, i); err != nil {
			return err
		}
	}
	return r.run(ctx, i, "SET GLOBAL read_only = 0")
}

// awaitReceipts is on for the primary alone: a replica would wait for replicas of its own.
func (r *Replication) awaitReceipts(ctx context.Context, i int, onOrOff string) error {
	if !r.semiSync {
		return nil
	}
	return r.run(ctx, i, "SET GLOBAL rpl_semi_sync_source_enabled = "+onOrOff)
}

// settle has a read-only server apply all that it has received, and receive no more.
func (r *Replication) settle(ctx context.Context, i int) error {
	if r.mariaDB {
		return nil
	}
	return r.run(ctx, i, "STOP REPLICA IO_THREAD",
		"DO WAIT_FOR_EXECUTED_GTID_SET(COALESCE((SELECT received_transaction_set FROM performance_schema.replication_connection_status "+
			"JOIN performance_schema.replication_applier_status a USING (channel_name) WHERE a.service_state = 'ON'), ''), 60)")
}

// catchUp gives server i what it lacks of server j's writes.
func (r *Replication) catchUp(ctx context.Context, i, j int) error {
	if has, err := r.has(ctx, i, j); has || err != nil {
		return err
	}
	if err := r.Follow(ctx, i, j); err != nil {
		return err
	}
	return r.Await(ctx, i, j)
}

func (r *Replication) has(ctx context.Context, i, j int) (has bool, err error) {
	var position string
	if err := r.Admins[j].QueryRowContext(ctx, r.pick("SELECT @@gtid_executed", "SELECT @@gtid_binlog_pos")).Scan(&position); err != nil {
		return false, err
	}
	query := r.pick("SELECT GTID_SUBSET(?, @@gtid_executed)", "SELECT SUBSTRING_INDEX(?, '-', -1) + 0 <= SUBSTRING_INDEX(@@gtid_binlog_pos, '-', -1) + 0")
	err = r.Admins[i].QueryRowContext(ctx, query, position).Scan(&has)
	return has, err
}

// Await waits until server i has all of server j's writes.
func (r *Replication) Await(ctx context.Context, i, j int) error {
	return Poll(ctx, func(ctx context.Context) error {
		if has, err := r.has(ctx, i, j); has || err != nil {
			return err
		}
		return fmt.Errorf("%s to catch up with %s", r.Addrs[i], r.Addrs[j])
	})
}

// Follow makes server i a replica of server j, with no delay.
func (r *Replication) Follow(ctx context.Context, i, j int) error {
	host, port, err := net.SplitHostPort(r.Addrs[j])
	if err != nil {
		return err
	}
	change := r.pick(
		"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s, SOURCE_USER = 'replicator', SOURCE_PASSWORD = 'replicator', "+
			"SOURCE_AUTO_POSITION = 1, SOURCE_DELAY = 0, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 86400, SOURCE_SSL = 0, GET_SOURCE_PUBLIC_KEY = 1",
		"CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s, MASTER_USER = 'replicator', MASTER_PASSWORD = 'replicator', "+
			"MASTER_USE_GTID = slave_pos, MASTER_DELAY = 0, MASTER_CONNECT_RETRY = 1")
	statements := []string{"STOP REPLICA", "RESET REPLICA"}
	if r.mariaDB {
		statements = append(statements, "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos")
	}
	return r.run(ctx, i, append(statements, fmt.Sprintf(change, host, port), "START REPLICA")...)
}

// Delay makes replica i apply each write so many seconds late.
func (r *Replication) Delay(ctx context.Context, i, seconds int) error {
	change := r.pick("CHANGE REPLICATION SOURCE TO SOURCE_DELAY = ", "CHANGE MASTER TO MASTER_DELAY = ")
	return r.run(ctx, i, "STOP REPLICA", fmt.Sprint(change, seconds), "START REPLICA")
}
