package server

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/internal/testing/cert"
)

// MySQLConfig describes a MySQL or MariaDB server. The program is $PCONN_MYSQLD,
// or else the mysqld on PATH.
type MySQLConfig struct {
	// Flags, such as "--max-connections=20", override the defaults: small buffers,
	// no binary log, no fsync. Commits still survive Kill.
	Flags []string
	// TLS is the server's certificate, whose CA also verifies clients. Plaintext
	// stays allowed. Without it the server offers no TLS.
	TLS *cert.Cert

	// asNobody runs the server without root's rights, and joins gives it an empty data folder.
	asNobody, joins bool
}

// MySQL is a running MySQL or MariaDB server. Accounts can be identified with
// auth_socket, which MariaDB calls unix_socket.
type MySQL struct {
	*process
	// Socket is the path of the unix socket.
	Socket string
	// Admin is root, on the plain driver, through Socket. Used by one goroutine at
	// a time, it holds one connection and dials again only after a restart.
	Admin *sql.DB
	// MariaDB tells whether the server is MariaDB.
	MariaDB bool
}

// Start starts the server.
func (c MySQLConfig) Start(ctx context.Context) (_ *MySQL, err error) {
	program, err := findMySQL(ctx)
	if err != nil {
		return nil, err
	}
	template, err := program.template(ctx)
	if err != nil {
		return nil, err
	}
	// The X plugin is off, so only the server itself logs this.
	p, err := newProcess("mysql", "ready for connections")
	if err != nil {
		return nil, err
	}
	s := &MySQL{process: p, Socket: p.path("mysql.sock"), MariaDB: program.mariaDB}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if c.joins {
		err = os.Mkdir(p.path("data"), 0o700)
	} else {
		err = os.CopyFS(p.path("data"), os.DirFS(template))
	}
	if err != nil {
		return nil, err
	}
	asUser := func(cmd *exec.Cmd) *exec.Cmd { return cmd }
	if c.asNobody {
		if asUser, err = dropRoot(p.dir.path); err != nil {
			return nil, err
		}
	}
	p.command = func() *exec.Cmd { return asUser(exec.Command(program.path, s.flags(program, c)...)) }
	if err := p.launchOnFreePort(ctx); err != nil {
		return nil, err
	}

	admin := mysql.NewConfig()
	admin.User, admin.Net, admin.Addr = "root", "unix", s.Socket
	admin.InterpolateParams = true // Account statements take no placeholders.
	admin.Logger = &mysql.NopLogger{}
	admin.Params = map[string]string{"wait_timeout": "86400"}
	connector, err := mysql.NewConnector(admin)
	if err != nil {
		return nil, err
	}
	s.Admin = sql.OpenDB(connector)
	p.ping = s.Admin.PingContext
	if err := p.ping(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *MySQL) flags(program mysqlProgram, c MySQLConfig) []string {
	flags := append(program.flags(s.path("data")),
		"--bind-address=127.0.0.1", "--port="+s.port, "--socket="+s.Socket,
		"--pid-file="+s.path("pid"), "--tmpdir="+s.dir.path, "--secure-file-priv="+s.dir.path,
		"--skip-name-resolve", "--skip-log-bin", "--performance-schema=ON",
		"--max-connect-errors=1000000000", "--innodb-flush-log-at-trx-commit=2",
		"--innodb-buffer-pool-load-at-startup=OFF", "--innodb-buffer-pool-dump-at-shutdown=OFF")
	if !s.MariaDB {
		flags = append(flags, "--mysqlx=OFF", "--plugin-load-add=auth_socket.so")
	}
	switch {
	case c.TLS != nil:
		flags = append(flags, "--ssl-ca="+c.TLS.CA.File, "--ssl-cert="+c.TLS.CertFile, "--ssl-key="+c.TLS.KeyFile)
	case s.MariaDB:
		flags = append(flags, "--skip-ssl")
	default:
		flags = append(flags, "--tls-version=")
	}
	return append(flags, c.Flags...)
}

// DSN returns the plain driver's string for an account, over TCP. It has no
// parameters, so "?name=value" can be appended.
func (s *MySQL) DSN(user, password, database string) string {
	cfg := mysql.NewConfig()
	cfg.User, cfg.Passwd, cfg.DBName = user, password, database
	cfg.Net, cfg.Addr = "tcp", s.Addr
	return cfg.FormatDSN()
}

// CreateAccount creates 'user'@'%' with every right on database, creating that
// too unless it is "". An account that exists keeps its password.
func (s *MySQL) CreateAccount(ctx context.Context, user, password, database string) error {
	_, err := s.Admin.ExecContext(ctx, "CREATE USER IF NOT EXISTS ?@'%' IDENTIFIED BY ?", user, password)
	if err != nil || database == "" {
		return err
	}
	name := "`" + strings.ReplaceAll(database, "`", "``") + "`"
	if _, err := s.Admin.ExecContext(ctx, "CREATE DATABASE IF NOT EXISTS "+name); err != nil {
		return err
	}
	// A "?" in the name would pass for a placeholder, so the server quotes the user.
	var quoted string
	if err := s.Admin.QueryRowContext(ctx, "SELECT QUOTE(?)", user).Scan(&quoted); err != nil {
		return err
	}
	_, err = s.Admin.ExecContext(ctx, "GRANT ALL ON "+name+".* TO "+quoted+"@'%'")
	return err
}

// Status returns a global status counter, such as Connections, Threads_connected
// or Com_admin_commands (pings). Admin's own connection counts too.
func (s *MySQL) Status(ctx context.Context, name string) (int64, error) {
	var value int64
	err := s.Admin.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE ?", name).Scan(new(string), &value)
	if err != nil {
		return 0, fmt.Errorf("test server: status %s: %w", name, err)
	}
	return value, nil
}

// Close kills the server and removes its data.
func (s *MySQL) Close() {
	s.process.Close()
	if s.Admin != nil {
		_ = s.Admin.Close()
	}
}
