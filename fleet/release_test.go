package fleet_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

// firstRelease is the oldest commit whose members may be in one fleet with today's.
const firstRelease = "902e842"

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

func TestMembersOfTheFirstReleaseAndOfTodayAreOneFleet(t *testing.T) {
	t.Parallel()
	db := server.Start(t, server.MySQLConfig{})
	released := buildRelease(t, firstRelease)
	must.OK(t, db.CreateAccount(t.Context(), "app", "hunter2", "shop"))
	s := newService(t, fmt.Sprint(server.Start(t, server.EtcdConfig{}).Addr, " ", db.Addr, " ", db.DSN("app", "hunter2", "shop")))
	eachHas := func(want int, children ...*child) {
		t.Helper()
		for _, c := range children {
			server.Eventually(t, fmt.Sprint(want, " sockets each"), func() bool { sockets, _ := s.counts(c); return sockets == want })
		}
	}
	children := []*child{s.startProgram(released), s.start()}
	eachHas(16, children...)
	children = append(children, s.startProgram(released), s.start())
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
