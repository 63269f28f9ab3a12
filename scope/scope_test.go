package scope_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

var errBoom = errors.New("boom")

// runTasks runs a scope that does nothing but start tasks.
func runTasks(ctx context.Context, o scope.Options, tasks ...func(context.Context) error) error {
	return o.Run(ctx, func(_ context.Context, s *scope.Scope) error {
		for _, task := range tasks {
			s.Go(task)
		}
		return nil
	})
}

func failAfter(d time.Duration, err error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// TestOrderingPromisesHoldIn10000Runs grows a random tree of tasks and child
// scopes, whose tasks borrow, sleep, fail, panic and exit.
func TestOrderingPromisesHoldIn10000Runs(t *testing.T) {
	for seed := range uint64(10_000) {
		synctest.Test(t, func(t *testing.T) {
			p, reg := newPool(t, pool.Unlimited)
			tree{t, p}.scope(t.Context(), rand.New(rand.NewPCG(seed, 0)), 3)
			if n := inUse(reg); n != 0 {
				t.Errorf("%d connections are in use after Run", n)
			}
		})
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

type tree struct {
	t    *testing.T
	pool *pool.Pool[*fakeConn]
}

func (tr tree) scope(ctx context.Context, random *rand.Rand, depth int) {
	o := scope.Options{MaxTasks: random.IntN(3), JoinErrors: random.IntN(2) == 0}
	var unfinished, running, failed atomic.Int64
	var spawn func(s *scope.Scope, random *rand.Rand, depth int)
	spawn = func(s *scope.Scope, parent *rand.Rand, depth int) {
		for range parent.IntN(depth + 1) {
			random, before := rand.New(rand.NewPCG(parent.Uint64(), 0)), time.Now()
			unfinished.Add(1)
			err := s.Go(func(ctx context.Context) error {
				defer unfinished.Add(-1)
				defer running.Add(-1)
				if n := running.Add(1); o.MaxTasks > 0 && n > int64(o.MaxTasks) {
					tr.t.Errorf("%d tasks run at once, with MaxTasks %d", n, o.MaxTasks)
				}
				_, _ = tr.pool.Acquire(ctx) // Fails once the scope is cancelled.
				time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond)
				if random.IntN(3) == 0 {
					tr.scope(ctx, random, depth-1)
				} else {
					spawn(s, random, depth-1)
				}
				if random.IntN(5) > 0 {
					return nil
				}
				failed.Add(1)
				return endings[1+random.IntN(len(endings)-1)].end()
			})
			if err != nil || time.Since(before) > 0 {
				tr.t.Errorf("Go returned %v after %v", err, time.Since(before))
			}
		}
	}

	var ended *scope.Scope
	err := o.Run(ctx, func(_ context.Context, s *scope.Scope) error {
		ended = s
		spawn(s, random, depth)
		return nil
	})
	if n := unfinished.Load(); n != 0 {
		tr.t.Errorf("Run returned before %d tasks", n)
	}
	if (err != nil) != (failed.Load() > 0) {
		tr.t.Errorf("Run returned %v after %d failures", err, failed.Load())
	}
	if joined, ok := err.(interface{ Unwrap() []error }); o.JoinErrors && err != nil && (!ok || len(joined.Unwrap()) != int(failed.Load())) {
		tr.t.Errorf("Run joined %d failures into %v", failed.Load(), err)
	}
	late := func(context.Context) error { tr.t.Error("a task ran after its scope"); return nil }
	if err := ended.Go(late); !errors.Is(err, scope.ErrEnded) {
		tr.t.Errorf("Go after the end returned %v", err)
	}
}

// endings are the ways out of a task. Only the first is a success.
var endings = []struct {
	name string
	end  func() error
}{
	{"return", func() error { return nil }},
	{"error", func() error { return errBoom }},
	{"panic", func() error { panic("boom") }},
	{"Goexit", func() error { runtime.Goexit(); return nil }},
}

func TestGoRacingTheEndEitherRunsOrRefuses(t *testing.T) {
	for range 2000 {
		var ran atomic.Bool
		answer := make(chan error)
		_ = scope.Run(t.Context(), func(_ context.Context, s *scope.Scope) error {
			go func() { answer <- s.Go(func(context.Context) error { ran.Store(true); return nil }) }()
			runtime.Gosched()
			return nil
		})
		ranInTime := ran.Load()
		if err := <-answer; ranInTime != (err == nil) {
			t.Fatalf("Go returned %v, and the task ran before Run returned: %v", err, ranInTime)
		}
	}
}

func TestFirstErrorCancelsTheOthersAndIsTheirCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cause error
		err := runTasks(t.Context(), scope.Options{}, func(ctx context.Context) error {
			<-ctx.Done()
			cause = context.Cause(ctx)
			return ctx.Err()
		}, failAfter(time.Second, errBoom))
		if err != errBoom || cause != errBoom {
			t.Errorf("error %v and cause %v, want boom itself", err, cause)
		}
	})
}

func TestErrorOfTheFunctionCancelsTheTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := scope.Run(t.Context(), func(_ context.Context, s *scope.Scope) error {
			s.Go(failAfter(time.Hour, io.EOF))
			return errBoom
		})
		if err != errBoom || time.Since(start) != 0 {
			t.Errorf("Run returned %v after %v", err, time.Since(start))
		}
	})
}

func TestJoinErrorsLetsAllFinishAndKeepsTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := runTasks(t.Context(), scope.Options{JoinErrors: true},
			failAfter(3*time.Second, io.EOF), failAfter(2*time.Second, nil), failAfter(time.Second, errBoom))
		if !errors.Is(err, io.EOF) || !errors.Is(err, errBoom) || err.Error() != "EOF\nboom" {
			t.Errorf("Run returned %q", err)
		}
	})
}

func panicsWithEOF(context.Context) error { panic(io.EOF) }
func exits(context.Context) error         { runtime.Goexit(); return nil }

func TestPanicAndGoexitBecomeErrorsWithTheirStack(t *testing.T) {
	err := runTasks(t.Context(), scope.Options{}, panicsWithEOF)
	if p, ok := errors.AsType[*scope.PanicError](err); !ok || p.Value != io.EOF || !errors.Is(err, io.EOF) ||
		!strings.Contains(err.Error(), "panicsWithEOF") {
		t.Errorf("after a panic: %v", err)
	}
	err = runTasks(t.Context(), scope.Options{}, exits)
	if p, ok := errors.AsType[*scope.PanicError](err); !ok || p.Value != nil || !strings.Contains(err.Error(), "scope_test.exits") {
		t.Errorf("after Goexit: %v", err)
	}
}

func TestPanicAfterTheFirstErrorIsKept(t *testing.T) {
	err := runTasks(t.Context(), scope.Options{}, failAfter(0, errBoom), func(ctx context.Context) error {
		<-ctx.Done()
		panic(io.EOF)
	})
	if !errors.Is(err, errBoom) || !errors.Is(err, io.EOF) {
		t.Errorf("Run returned %v", err)
	}
}

func TestPanicOfTheFunctionWaitsForTheTasksAndGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, reg := newPool(t, 1)
		taskEnded := false
		defer func() {
			if v := recover(); v != errBoom || !taskEnded || inUse(reg) != 0 {
				t.Errorf("recovered %v; task ended: %v; in use: %d", v, taskEnded, inUse(reg))
			}
		}()
		_ = scope.Options{JoinErrors: true}.Run(t.Context(), func(ctx context.Context, s *scope.Scope) error {
			acquire(ctx, t, p)
			s.Go(func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(time.Second)
				taskEnded = true
				return nil
			})
			panic(errBoom)
		})
	})
}

func TestQueuedTasksStartInOrderEachWithItsWholeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		o := scope.Options{MaxTasks: 2, TaskTimeout: time.Second, JoinErrors: true}
		got, err := scope.Map(t.Context(), o, make([]int, 5), func(ctx context.Context, _ int) (string, error) {
			<-ctx.Done()
			return fmt.Sprint(time.Since(start), errors.Is(ctx.Err(), context.DeadlineExceeded)), nil
		})
		if want := []string{"1s true", "1s true", "2s true", "2s true", "3s true"}; err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}

func TestChildScopeKeepsItsErrorAndFollowsItsParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first, second error
		err := runTasks(t.Context(), scope.Options{}, failAfter(time.Minute, errBoom), func(ctx context.Context) error {
			first = runTasks(ctx, scope.Options{}, failAfter(time.Second, io.EOF))
			second = runTasks(ctx, scope.Options{}, failAfter(time.Hour, nil))
			return nil
		})
		if err != errBoom || first != io.EOF || second != context.Canceled {
			t.Errorf("parent %v, first child %v, second child %v", err, first, second)
		}
	})
}

func TestMapKeepsOrderAndPartialResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := scope.Map(t.Context(), scope.Options{JoinErrors: true}, []int{3, 2, 1}, func(_ context.Context, n int) (int, error) {
			time.Sleep(time.Duration(n) * time.Second)
			if n == 2 {
				return -1, errBoom
			}
			return 10 * n, nil
		})
		if !errors.Is(err, errBoom) || !slices.Equal(got, []int{30, 0, 10}) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestBadInputIsAnError(t *testing.T) {
	for name, err := range map[string]error{
		"MaxTasks":    runTasks(t.Context(), scope.Options{MaxTasks: -2}),
		"TaskTimeout": runTasks(t.Context(), scope.Options{TaskTimeout: -time.Second}),
		"function":    scope.Run(t.Context(), nil),
		"nil pointer": runTasks(t.Context(), scope.Options{}, nil),
		"ended":       new(scope.Scope).Go(exits),
	} {
		if err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want an error with %q", err, name)
		}
	}
	if err := runTasks(t.Context(), scope.Options{MaxTasks: pool.Unlimited, TaskTimeout: pool.Never}, context.Context.Err); err != nil {
		t.Errorf("the named defaults: %v", err)
	}
}
