package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"
)

// patience bounds every wait. It is generous, for the sake of loaded machines.
const patience = 2 * time.Minute

// Server is a running server or cluster.
type Server interface {
	// Close kills the server and removes its data.
	Close()
}

// Config describes a server of type S.
type Config[S Server] interface {
	// Start returns once the server answers. The context bounds only that wait.
	Start(context.Context) (S, error)
}

// Start starts a server and closes it when the test ends.
func Start[S Server](t testing.TB, cfg Config[S]) S {
	t.Helper()
	skipIfShort(t)
	s, err := cfg.Start(t.Context())
	requireServer(t, err)
	t.Cleanup(s.Close)
	return s
}

// Shared is a server that starts on first use and serves a package's tests.
type Shared[S Server] struct {
	start func() (S, error)
}

var shared struct {
	sync.Mutex
	servers []Server
}

// Share returns a server that is not started yet. [Run] closes it.
func Share[S Server](cfg Config[S]) *Shared[S] {
	return &Shared[S]{sync.OnceValues(func() (S, error) {
		s, err := cfg.Start(context.Background())
		if err == nil {
			shared.Lock()
			defer shared.Unlock()
			shared.servers = append(shared.servers, s)
		}
		return s, err
	})}
}

// Get returns the server. Its goroutines outlive the test, so call Get before
// goleak.IgnoreCurrent, and outside any synctest bubble.
func (s *Shared[S]) Get(t testing.TB) S {
	t.Helper()
	skipIfShort(t)
	server, err := s.start()
	requireServer(t, err)
	return server
}

// Run runs the tests, closes the shared servers and returns the exit code.
func Run(m *testing.M) int {
	code := m.Run()
	shared.Lock()
	defer shared.Unlock()
	for _, s := range shared.servers {
		s.Close()
	}
	return code
}

// Program returns the path of a program, such as chromium, that is not a server
// and cannot be installed everywhere. A missing one skips the test, or fails it
// if PCONN_REQUIRE_PROGRAMS is 1, as it is in CI. With -short, the test is skipped.
func Program(t testing.TB, name string) string {
	t.Helper()
	skipIfShort(t)
	path, err := exec.LookPath(name)
	skipOrFail(t, err, "PCONN_REQUIRE_PROGRAMS", "install it to run them")
	return path
}

// Eventually waits until cond holds, and fails the test after two minutes.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	// Not t.Context, which has already ended in a cleanup.
	err := Poll(context.Background(), func(context.Context) error {
		if !cond() {
			return errors.New(what)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// Poll calls try until it succeeds. When ctx ends, or after two minutes, it
// returns an error that wraps try's last one.
func Poll(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := try(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("test server: gave up waiting (%w): %w", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}

func skipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short starts no server or other program")
	}
}

var announced sync.Map // names of the missing programs reported so far

func requireServer(t testing.TB, err error) {
	t.Helper()
	skipOrFail(t, err, "PCONN_REQUIRE_SERVERS", "make test runs them")
}

// skipOrFail skips the test for a missing program, unless the environment
// variable requires it. Any other error fails the test.
func skipOrFail(t testing.TB, err error, variable, advice string) {
	t.Helper()
	if err == nil {
		return
	}
	missing, ok := errors.AsType[*exec.Error](err)
	if !ok || os.Getenv(variable) == "1" {
		t.Fatal(err)
	}
	message := fmt.Sprintf("skipping the tests that need %s, which is not on PATH; %s", missing.Name, advice)
	if _, seen := announced.LoadOrStore(missing.Name, true); !seen {
		announce("pconn: " + message + "\n")
	}
	t.Skip(message)
}

// announce prefers the terminal, because go test ./... discards the output of a
// package that passes.
func announce(line string) {
	tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0)
	if err != nil {
		fmt.Fprint(os.Stderr, line)
		return
	}
	_, _ = tty.WriteString(line)
	_ = tty.Close()
}
