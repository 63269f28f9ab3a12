package fleet_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
)

// childEnv makes the test binary a service: "etcd's address, MySQL's address, DSN".
const childEnv = "PCONN_FLEET_TEST_CHILD"

const processBudget = 40

// runChild queries MySQL from 16 goroutines until its input ends. It prints a line
// before each dial, after each close, and after each query.
func runChild(settings string) int {
	fields := strings.Fields(settings)
	if err := serve(fields[0], fields[1], fields[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func serve(etcd, server, dsn string) error {
	ctx := context.Background()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{etcd}, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	member, err := fleet.Join(ctx, client, nil, fleet.Config{Server: server, MaxConns: processBudget})
	if err != nil {
		return err
	}
	src, err := mysql.New(mysql.Config{DSN: dsn, Dial: probe.Dialer(func() { tell("dial") }, func() { tell("close") })})
	if err != nil {
		return err
	}
	db := src.OpenDB()
	var stop atomic.Bool
	var wg sync.WaitGroup
	errs := make([]error, 16)
	for i := range errs {
		wg.Go(func() {
			for !stop.Load() && errs[i] == nil {
				_, errs[i] = db.ExecContext(ctx, "SELECT SLEEP(0.1)")
				tell("query")
			}
		})
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	stop.Store(true)
	wg.Wait()
	return errors.Join(err, errors.Join(errs...), member.Leave(ctx), client.Close())
}

func tell(event string) { fmt.Println(os.Getpid(), event) }

// service is the children of a test. They all print to one pipe, whose order is
// thus the order of their dials and closes.
type service struct {
	t        *testing.T
	settings string
	pipe     *os.File

	mu               sync.Mutex
	sockets, queries map[int]int // by process id
	peak             int
}

type child struct {
	*exec.Cmd
	input  io.Closer
	stderr probe.Log
}

func newService(t *testing.T, settings string) *service {
	r, w, err := os.Pipe()
	must.OK(t, err)
	s := &service{t: t, settings: settings, pipe: w, sockets: map[int]int{}, queries: map[int]int{}}
	var wg sync.WaitGroup
	wg.Go(func() {
		for lines := bufio.NewScanner(r); lines.Scan(); {
			s.note(lines.Text())
		}
	})
	t.Cleanup(func() {
		must.OK(t, w.Close())
		wg.Wait()
		must.OK(t, r.Close())
	})
	return s
}

func (s *service) note(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var pid int
	var event string
	if _, err := fmt.Sscan(line, &pid, &event); err != nil {
		s.t.Errorf("a child printed %q", line)
	}
	switch event {
	case "dial":
		s.sockets[pid]++
	case "close":
		s.sockets[pid]--
	case "killed":
		delete(s.sockets, pid)
	case "query":
		s.queries[pid]++
	}
	total := 0
	for _, n := range s.sockets {
		total += n
	}
	s.peak = max(s.peak, total)
}

func (s *service) start() *child {
	program, err := os.Executable()
	must.OK(s.t, err)
	return s.startProgram(program)
}

func (s *service) startProgram(program string) *child {
	var err error
	c := &child{Cmd: exec.Command(program)}
	c.Env, c.Stdout, c.Stderr = append(os.Environ(), childEnv+"="+s.settings), s.pipe, &c.stderr
	c.input, err = c.StdinPipe()
	must.OK(s.t, err)
	must.OK(s.t, c.Start())
	s.t.Cleanup(func() {
		if c.ProcessState == nil {
			s.kill(c)
		}
		if s.t.Failed() {
			s.t.Logf("process %d:\n%s", c.Process.Pid, c.stderr.String())
		}
	})
	return c
}

// stop fails the test if any of the child's queries did, or if it ever lost its lease.
func (s *service) stop(c *child) {
	must.OK(s.t, c.input.Close())
	must.OK(s.t, c.Wait())
	if strings.Contains(c.stderr.String(), "joining its fleet again") {
		s.t.Errorf("process %d lost its lease", c.Process.Pid)
	}
}

func (s *service) kill(c *child) {
	_ = c.Process.Kill() // It may have failed already.
	_ = c.Wait()
	_, err := fmt.Fprintln(s.pipe, c.Process.Pid, "killed")
	must.OK(s.t, err)
}

func (s *service) counts(c *child) (sockets, queries int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sockets[c.Process.Pid], s.queries[c.Process.Pid]
}
