package mysql

import (
	"fmt"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	testserver "github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// Two runs draw the same number for their UUIDs too rarely for a test to wait for that.
func TestAnEarlierRunIsNotTakenForAnOverflow(t *testing.T) {
	srv := testserver.Start(t, testserver.MySQLConfig{})
	src := must.Get(New(Config{DSN: "root@unix(" + srv.Socket + ")/", Pool: pool.Options{Registry: testreg.New(t, pool.Config{})}}))(t)
	s := must.Get(src.members[0].connector.login(t.Context()))(t)
	defer s.logOut()
	first := splitRun(must.Get(s.askOne(t.Context(), threadQuery))(t)[1])
	must.Get(srv.Admin.Exec("DO BENCHMARK(16777216, UUID_SHORT())"))(t)

	for seconds, want := range map[int64]bool{-1: false, 0: true, 1: true, 2: false} {
		earlier := fmt.Sprint(first.serverID<<32+first.second+seconds, " ", first.machine)
		if _, same, err := s.followRun(t.Context(), earlier); same != want || err != nil {
			t.Errorf("a value %d s from the server's start is of the same run: %t, %v", seconds, same, err)
		}
	}
}
