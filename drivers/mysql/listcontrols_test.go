package mysql_test

import (
	"context"
	"slices"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/pool"
)

func TestControlsOnAListsNameActOnEachHost(t *testing.T) {
	r := newClusterRig(t)
	db := r.open(mysql.Config{})
	r.wantHost(db, 0)
	r.awaitRoles("primary replica replica")
	wantEachHost := func(what string, is func(pool.ServerInfo) bool) {
		t.Helper()
		servers := r.reg.Info().Servers
		if len(servers) != len(r.proxies) || slices.ContainsFunc(servers, func(s pool.ServerInfo) bool { return !is(s) }) {
			t.Errorf("after %s the servers are %+v", what, servers)
		}
	}

	r.ok(r.reg.SetServerLimit(r.addr, 7))
	wantEachHost("SetServerLimit", func(s pool.ServerInfo) bool { return s.Limit == 7 })

	r.ok(r.reg.Pause(background, r.addr))
	wantEachHost("Pause", func(s pool.ServerInfo) bool { return s.Paused })
	r.is(hang(onReplica, db.PingContext), context.DeadlineExceeded)
	r.ok(r.reg.Resume(r.addr))
	wantEachHost("Resume", func(s pool.ServerInfo) bool { return !s.Paused })
	r.wantHost(db, 0)

	r.ok(r.reg.Block(pool.Match{Server: r.addr}))
	r.is(db.Ping(), pool.ErrBlocked)
	r.is(db.PingContext(onReplica), pool.ErrBlocked)
	r.ok(r.reg.Unblock(pool.Match{Server: r.addr}))
	r.wantHost(db, 0)
}
