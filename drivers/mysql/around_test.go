package mysql_test

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

var readers = mysql.Config{Target: mysql.TargetPreferReplica, Pool: pool.Options{WaitTimeout: 10 * time.Second}}

func TestPausedAndBlockedReplicasFailNoTenantsRead(t *testing.T) {
	r := newClusterRig(t)
	dbs := r.tenants(20, readers)
	r.host(dbs[0])
	r.awaitRoles("primary replica replica")
	r.ok(r.reg.Pause(background, r.proxies[1].Addr()))
	r.ok(r.reg.Block(pool.Match{Server: r.proxies[2].Addr()}))
	for _, db := range dbs {
		r.wantHost(db, 0)
	}
	r.ok(r.reg.Resume(r.proxies[1].Addr()))
	server.Eventually(t, "a read from the replica", func() bool { return r.host(dbs[0]) == 1 })
}

func TestAPausedPrimaryYieldsOnlyToALaterPromotion(t *testing.T) {
	r := newClusterRig(t)
	db := r.open(mysql.Config{})
	r.ok(write(db))
	r.makeWritable(2)
	r.awaitRoles("primary replica writable")
	r.ok(r.reg.Pause(background, r.proxies[0].Addr()))
	r.wantNoHost(db, r.proxies[0].Addr()+" is paused", "Registry.Resume")
	wait := r.start(func() error { return write(db) })
	r.promote(1)
	r.ok(wait())
	r.wantHost(db, 1)
}

// createOnPrimaryOnly runs statements that no replica gets, as if they all lagged.
func (r *clusterRig) createOnPrimaryOnly(statements ...string) {
	conn := must.Get(r.Admins[0].Conn(background))(r)
	defer conn.Close()
	r.exec(conn, "SET sql_log_bin = 0")
	defer r.exec(conn, "SET sql_log_bin = 1")
	for _, statement := range statements {
		r.exec(conn, statement)
	}
}

func TestATenantThatTheReplicasLackReadsFromThePrimary(t *testing.T) {
	r := newClusterRig(t)
	parent, name := r.source(readers), r.user+"_new"
	old := r.openSource(parent)
	r.host(old)
	r.awaitRoles("primary replica replica")
	r.createOnPrimaryOnly("CREATE DATABASE "+name, "GRANT ALL ON "+name+".* TO "+r.user, "CREATE USER "+name+" IDENTIFIED BY '"+password+"'", "GRANT ALL ON "+r.user+".* TO "+name)
	r.admin("GRANT ALL ON " + name + "2.* TO " + r.user)
	r.createOnPrimaryOnly("CREATE DATABASE " + name + "2")
	r.replicated()
	for _, tenant := range []mysql.Tenant{{Database: name}, {Database: name + "2"}, {User: name}} { // 1044, 1049 and 1045
		db := r.openSource(must.Get(parent.Tenant(tenant))(t))
		for range 5 {
			r.wantHost(db, 0)
		}
	}
	r.awaitRoles("primary replica replica")
	if got := r.hostsSeen(old); !strings.Contains(got, "1 2") {
		t.Errorf("hosts %s answered another tenant", got)
	}
}

func TestAWrongPasswordGetsOneFallback(t *testing.T) {
	r := newClusterRig(t)
	r.host(r.open(readers))
	r.awaitRoles("primary replica replica")
	wrong := readers
	wrong.Password = "wrong"
	db, atPrimary := r.open(wrong), r.dials(0)
	for range 5 {
		r.is(db.Ping(), serverError(1045))
	}
	if n := atPrimary(); n != 1 {
		t.Errorf("%d logins on the primary, want 1", n)
	}
}

func TestAFullReplicaIsPassedOver(t *testing.T) {
	r := newClusterRig(t)
	r.addr = r.proxies[0].Addr() + "," + r.proxies[1].Addr()
	db := r.open(readers)
	server.Eventually(t, "a read from the replica", func() bool { return r.host(db) == 1 })
	r.exec(r.Admins[1], "SET GLOBAL max_connections = 10")
	defer r.exec(r.Admins[1], "SET GLOBAL max_connections = 151")
	others := must.Get(sql.Open("mysql", r.Members[1].DSN(r.user, password, "")))(t)
	defer others.Close()
	for {
		conn, err := others.Conn(background)
		if errors.Is(err, serverError(1040)) {
			break
		}
		r.ok(err)
		defer conn.Close()
	}
	for range 5 { // The replica has room for the connections that it has got.
		defer must.Get(db.Begin())(t).Rollback()
	}
	r.wantHost(db, 0)
}

func TestASilentReplicaFailsNoReadAlsoAfterAQuietSpell(t *testing.T) {
	r := newClusterRig(t)
	r.addr = r.proxies[0].Addr() + "," + r.proxies[1].Addr()
	cfg := readers
	cfg.Pool.PingTimeout, cfg.Pool.IdleTimeout = 30*time.Second, time.Second
	db := r.open(cfg)
	server.Eventually(t, "a read from the replica", func() bool { return r.host(db) == 1 })
	r.proxies[1].BlackHoleAll()
	defer r.proxies[1].ResetExisting()
	for _, when := range []string{"at once", "after a quiet spell"} {
		began := time.Now()
		r.wantHost(db, 0) // WaitTimeout is far below PingTimeout.
		t.Logf("a read %s took %v", when, time.Since(began).Round(time.Millisecond))
		r.awaitRoles("")
	}
}

func TestAProcessThatStartsWithoutAPrimaryReadsWithinMaxLag(t *testing.T) {
	r := newClusterRig(t)
	link := r.linkOf(1)
	r.addr = r.proxies[0].Addr() + "," + r.proxies[1].Addr()
	r.proxies[0].Refuse()
	link.Refuse()
	link.ResetExisting()
	if r.srv.MariaDB {
		server.Eventually(t, "the replica to notice", func() bool {
			return r.get(r.Admins[1], "SELECT VARIABLE_VALUE FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'Slave_running'") == "OFF"
		})
	} else {
		server.Eventually(t, "the replica's fourth try", func() bool {
			return r.get(r.Admins[1], "SELECT LAST_ERROR_MESSAGE REGEXP '(attempt|retries:) [4-9]' FROM performance_schema.replication_connection_status") == "1"
		})
		r.wantNoHost(r.open(mysql.Config{Target: mysql.TargetReplica, MaxLag: 2 * time.Second}), "behind")
	}
	r.wantHost(r.open(readers), 1)
}

func TestAnErrorDoesNotAskForAWritableHostWhenThereIsOne(t *testing.T) {
	r := newClusterRig(t)
	r.proxies[1].BlackHoleAll()
	defer r.proxies[1].ResetExisting()
	db := r.open(mysql.Config{})
	var err error
	server.Eventually(t, "the primary to answer", func() bool {
		err = hang(background, db.PingContext)
		return strings.Contains(fmt.Sprint(err), " is writable")
	})
	if text := err.Error(); strings.Contains(text, "make exactly one") || !strings.Contains(text, "PingTimeout") {
		t.Errorf("the error is: %v", err)
	}
}
