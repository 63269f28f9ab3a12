package fleet_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// releases are the commits whose members may be in one fleet with today's.
var releases = []string{"902e842", "b3c3686"}

// buildRelease returns this package's test program as it was at a commit.
func buildRelease(t *testing.T, commit string) string {
	dir := t.TempDir()
	archive, program := filepath.Join(dir, "source.tar"), filepath.Join(dir, "member")
	if out, err := exec.Command("git", "-C", "..", "archive", "--output", archive, commit).CombinedOutput(); err != nil {
		t.Skipf("commit %s is not at hand: %v: %s", commit, err, out)
	}
	for _, args := range [][]string{{"tar", "-xf", archive}, {"go", "test", "-C", "fleet", "-trimpath", "-c", "-o", program}} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK="+filepath.Join(dir, "fleet", "go.work"))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	return program
}

func TestMembersOfEveryReleaseAndOfTodayAreOneFleet(t *testing.T) {
	t.Parallel()
	db, etcd := server.Start(t, server.MySQLConfig{}), server.Start(t, server.EtcdConfig{})
	first, second := buildRelease(t, releases[0]), buildRelease(t, releases[1])
	must.OK(t, db.CreateAccount(t.Context(), "app", "hunter2", "shop"))
	s := newService(t, fmt.Sprint(etcd.Addr, " ", db.Addr, " ", db.DSN("app", "hunter2", "shop")))
	eachHas := func(want int, children ...*child) {
		t.Helper()
		for _, c := range children {
			server.Eventually(t, fmt.Sprint(want, " sockets each"), func() bool { sockets, _ := s.counts(c); return sockets == want })
		}
	}
	// The keys of the rules lie under the members' prefix, and name their server.
	operator := newClusterOn(t, etcd.Addr, 1).node()
	operator.cfg.Prefix = ""
	rules := operator.follow("operator").rules
	must.OK(t, rules.SetServerLimit(t.Context(), db.Addr, 100, 0))

	children := []*child{s.startProgram(first), s.start()}
	eachHas(16, children...)
	must.OK(t, rules.Retire(t.Context(), pool.Match{Server: db.Addr}))
	children = append(children, s.startProgram(second), s.start())
	eachHas(processBudget/4, children...)
	s.stop(children[0])
	s.stop(children[1])
	eachHas(16, children[2:]...)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.peak != processBudget {
		t.Errorf("a peak of %d sockets, want %d", s.peak, processBudget)
	}
}
