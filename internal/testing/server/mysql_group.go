package server

import (
	"context"
	"fmt"
	"strings"
)

// GroupConfig describes three MySQL servers under Group Replication, with a single primary.
// That is the first.
type GroupConfig struct{}

// Group is running. A member that is started again stays out of the group until Join.
type Group struct {
	Members []*MySQL
}

// Start starts the servers, and returns once all are online.
func (GroupConfig) Start(ctx context.Context) (_ *Group, err error) {
	g := new(Group)
	g.Members, err = startThree(ctx, "--log-bin=binlog", "--relay-log=relay", "--sync-binlog=0", "--gtid-mode=ON", "--enforce-gtid-consistency=ON",
		"--report-host=127.0.0.1", "--plugin-load-add=group_replication.so", "--group-replication-start-on-boot=OFF",
		"--group-replication-group-name=5eed0000-0000-4000-8000-000000000001", "--group-replication-communication-stack=MYSQL",
		"--group-replication-ssl-mode=DISABLED", "--group-replication-recovery-use-ssl=OFF",
		"--group-replication-recovery-get-public-key=ON", "--group-replication-message-cache-size=134217728")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	var seeds []string
	for _, m := range g.Members {
		seeds = append(seeds, m.Addr)
	}
	for _, m := range g.Members {
		err := m.runInOneSession(ctx,
			"SET sql_log_bin = 0",
			"CREATE USER recovery IDENTIFIED BY 'recovery'",
			"GRANT REPLICATION SLAVE, CONNECTION_ADMIN, BACKUP_ADMIN, GROUP_REPLICATION_STREAM ON *.* TO recovery",
			"SET sql_log_bin = 1",
			"CHANGE REPLICATION SOURCE TO SOURCE_USER = 'recovery', SOURCE_PASSWORD = 'recovery' FOR CHANNEL 'group_replication_recovery'",
			"SET GLOBAL group_replication_local_address = '"+m.Addr+"'",
			"SET GLOBAL group_replication_group_seeds = '"+strings.Join(seeds, ",")+"'")
		if err != nil {
			return nil, err
		}
	}
	err = g.Members[0].runInOneSession(ctx,
		"SET GLOBAL group_replication_bootstrap_group = ON", "START GROUP_REPLICATION", "SET GLOBAL group_replication_bootstrap_group = OFF")
	for i := 1; i < len(g.Members) && err == nil; i++ {
		err = g.Join(ctx, i)
	}
	return g, err
}

func (s *MySQL) runInOneSession(ctx context.Context, statements ...string) error {
	conn, err := s.Admin.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("test server %s: %s: %w", s.Addr, statement, err)
		}
	}
	return nil
}

// Join takes member i into the group, and waits until it is online.
func (g *Group) Join(ctx context.Context, i int) error {
	m := g.Members[i]
	if err := m.runInOneSession(ctx, "START GROUP_REPLICATION"); err != nil {
		log := m.Log()
		return fmt.Errorf("%w\n%s", err, log[max(0, len(log)-4096):])
	}
	return Poll(ctx, func(ctx context.Context) error {
		const online = "SELECT 1 FROM performance_schema.replication_group_members WHERE MEMBER_ID = @@server_uuid AND MEMBER_STATE = 'ONLINE'"
		return m.Admin.QueryRowContext(ctx, online).Scan(new(int))
	})
}

// Leave takes member i out of the group. It stays read-only.
func (g *Group) Leave(ctx context.Context, i int) error {
	return g.Members[i].runInOneSession(ctx, "STOP GROUP_REPLICATION")
}

// Promote has the group make member i its primary.
func (g *Group) Promote(ctx context.Context, i int) error {
	m := g.Members[i]
	var id string
	if err := m.Admin.QueryRowContext(ctx, "SELECT @@server_uuid").Scan(&id); err != nil {
		return err
	}
	return m.runInOneSession(ctx, "SELECT group_replication_set_as_primary('"+id+"')")
}

// Close kills the servers and removes their data.
func (g *Group) Close() { closeAll(g.Members) }
