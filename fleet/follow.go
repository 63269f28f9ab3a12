package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet/internal/rulebook"
	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/pool"
)

// Rules sets and lifts the rules that all processes of a fleet follow. Get one from [Follow]. It is
// safe for concurrent use.
//
// A call returns once every live process has applied its change. Otherwise its error wraps
// [ErrLagging] and names those that have not, and the change stands. If a call's context has no
// deadline, 30 s bounds it.
type Rules struct {
	ruler    *ruler
	enforcer fleetrule.Enforcer

	beginClosing func()
	abandon      context.CancelCauseFunc
	stopped      chan struct{} // closed when the follower has returned
	stopErr      error         // set before that
}

// Follow makes reg follow the rules in etcd, with or without a fleet's budget. A nil reg is
// [pool.Default], and a program with no pools may use that to set rules. The client must stay open
// until [Rules.Close] has returned.
//
// Follow returns once the present rules are in force, so call it before the first query. A rule that
// cannot be read or applied is logged, and does not fail it. While etcd is out of reach, the rules
// stay in force and expire as they should, and no query waits for etcd.
//
// The context bounds only the start; if it has no deadline, 30 s does.
func Follow(ctx context.Context, client *clientv3.Client, reg *pool.Registry, cfg FollowConfig) (*Rules, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	if client == nil || client.ActiveConnection() == nil {
		return nil, errors.New("pconn: fleet.Follow needs an etcd client from clientv3.New")
	}
	if reg == nil {
		reg = pool.Default()
	}
	enforcer := fleetrule.EnforcerOf(reg)
	applier := newApplier(enforcer, reg.Logger())
	r := &Rules{enforcer: enforcer, stopped: make(chan struct{}), ruler: &ruler{
		client: client, rules: cfg.Prefix + rulebook.RulesFolder, processes: cfg.Prefix + rulebook.ProcessesFolder,
		name: cfg.Name, clean: enforcer.Clean, known: applier.known,
	}}
	if err := enforcer.Attach(r.ruler); err != nil {
		return nil, err
	}

	ctx, cancel := bounded(ctx)
	defer cancel()
	f, earlier := newFollower(client, reg, cfg, applier), enforcer.InForce()
	if err := f.enter(ctx); err != nil {
		f.stop()
		for _, id := range enforcer.InForce() {
			if !slices.Contains(earlier, id) { // Nothing would ever lift it.
				enforcer.Lift(id)
			}
		}
		enforcer.Detach(r.ruler)
		// The caller's time may be up. Should this fail, the lease expires.
		go f.link.revoke(client.Ctx()) //nolint:errcheck // See above.
		return nil, fmt.Errorf("pconn: cannot follow the fleet's rules: %w", err)
	}
	r.start(f)
	return r, nil
}

func (r *Rules) start(f *follower) {
	closing := make(chan struct{})
	r.beginClosing = sync.OnceFunc(func() { close(closing) })
	var running context.Context
	running, r.abandon = context.WithCancelCause(f.link.client.Ctx())
	go func() {
		defer close(r.stopped)
		r.stopErr = f.run(running, closing)
	}()
}

// Close stops following. Call it when the process's queries have ended. It waits for the holds and
// pauses that are draining, and then tells the fleet, so that no call waits for this process again.
// After an error, calls may wait for it, and name it, until its TTL has passed.
//
// The rules that are in force stay so until they expire, or until the registry follows again.
// Rules can still be set and lifted. Close is safe to repeat. After [pool.Registry.Shutdown] the
// process stops following by itself, and Close waits for that.
func (r *Rules) Close(ctx context.Context) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	r.beginClosing()
	select {
	case <-r.stopped:
	case <-ctx.Done():
	}
	r.abandon(ctx.Err())
	<-r.stopped
	r.enforcer.Detach(r.ruler)
	if r.stopErr != nil {
		return fmt.Errorf("pconn: stopped following the fleet's rules without telling etcd: %w", r.stopErr)
	}
	return nil
}
