package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet/internal/rulebook"
	"github.com/pconn/pconn/pool"
)

// follower keeps a copy of the rules, has them applied, and tells etcd how far it has got. It
// belongs to Follow, and then to run. Between changes it wakes only to renew its lease.
type follower struct {
	link    link
	reg     *pool.Registry
	log     *slog.Logger
	name    string
	key     string
	book    *rulebook.Book
	applier *applier

	told     rulebook.Progress // what the key holds; the zero value if it is not known to exist
	written  int64             // the revision of the key's last write, or 0
	deletion watch             // on the key, without which no call would wait for this process
	healthy  bool
}

func newFollower(client *clientv3.Client, reg *pool.Registry, cfg FollowConfig, a *applier) *follower {
	return &follower{
		link: newLink(client, cfg.Prefix+rulebook.RulesFolder, cfg.TTL),
		reg:  reg, log: reg.Logger(), name: cfg.Name,
		key:  cfg.Prefix + rulebook.ProcessesFolder + rand.Text(),
		book: rulebook.NewBook(a.enforcer.Clean), applier: a, healthy: true,
	}
}

// enter returns once the present rules are in force.
func (f *follower) enter(ctx context.Context) error {
	var failure error // of the last sync that ctx did not cut short
	for f.link.client.Ctx().Err() == nil {
		err := f.sync(ctx)
		switch {
		case err == nil || refused(err):
			return err
		case ctx.Err() != nil:
			return noAnswer(failure, err, ctx.Err())
		}
		failure = err
		f.wait(ctx, retryDelay, nil)
	}
	return errClientClosed
}

// run follows the rules until ctx ends, or until it has left. It begins to leave when closing is
// closed, or when the registry has shut down.
func (f *follower) run(ctx context.Context, closing <-chan struct{}) error {
	defer f.stop()
	for ctx.Err() == nil {
		err := f.sync(ctx)
		f.report(ctx, err)
		switch {
		case f.mustLeave(closing) && err != nil:
			return err
		case f.mustLeave(closing):
			if left, err := f.leave(ctx); left || err != nil {
				return err
			}
			f.wait(ctx, tick, nil)
		case err != nil:
			f.wait(ctx, retryDelay, nil)
		case isClosed(f.reg.Done()): // Its last leases still obey.
			f.wait(ctx, tick, nil)
		default:
			f.wait(ctx, time.Until(f.link.nextRenewal()), closing)
		}
	}
	if f.link.client.Ctx().Err() != nil {
		f.log.Warn("pconn: this process has stopped following its fleet's rules", "error", errClientClosed)
		return errClientClosed
	}
	return context.Cause(ctx)
}

func (f *follower) stop() {
	f.link.closeStreams()
	f.deletion.unwatch()
	f.applier.stop()
}

func (f *follower) mustLeave(closing <-chan struct{}) bool {
	hasShutDown := isClosed(f.reg.Done()) && f.reg.Info().Sockets == 0
	return isClosed(closing) || hasShutDown
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// sync brings the registry and the process's key up to date.
func (f *follower) sync(ctx context.Context) error {
	err := f.connect(ctx)
	if err == nil {
		f.applier.apply(f.book)
		err = f.tell(ctx, f.progress())
	}
	if err != nil {
		f.link.redial()
	}
	return err
}

// connect makes sure of a live lease, a key and a current book, in that order. A call that does not
// find the key has therefore stored its rule before the book is read.
func (f *follower) connect(ctx context.Context) error {
	l := &f.link
	if l.renewalIsDue() {
		alive, err := l.renewLease(ctx)
		if err != nil {
			return err
		}
		if !alive {
			f.log.Warn("pconn: this process's lease in etcd expired, so calls did not wait for it; it is reading its fleet's rules again")
			l.lease = clientv3.NoLease
		}
	}
	if l.lease == clientv3.NoLease {
		if err := l.grantLease(ctx); err != nil {
			return err
		}
		f.told, f.written = rulebook.Progress{}, 0
	}
	if l.events != nil {
		return nil
	}
	// Until the book has been read, the key claims nothing.
	err := f.tell(ctx, rulebook.Progress{Version: rulebook.Version, Process: f.name})
	if err != nil {
		return err
	}
	f.deletion.unwatch()
	if f.deletion, err = l.startWatch(ctx, f.key, clientv3.WithFilterPut(), clientv3.WithRev(f.written+1)); err != nil {
		return err
	}
	got, err := l.readAndWatch(ctx)
	if err != nil {
		return err
	}
	isFirst := f.book.Revision() == 0
	f.book.Load(got.Header.Revision, keysOf(l.folder, got.Kvs...))
	if isFirst {
		f.applier.skipActionsBefore(f.book, f.written)
	}
	return nil
}

func keysOf(folder string, kvs ...*mvccpb.KeyValue) (keys []rulebook.Key) {
	for _, kv := range kvs {
		id := strings.TrimPrefix(string(kv.Key), folder)
		keys = append(keys, rulebook.Key{ID: id, Value: kv.Value, Revision: kv.ModRevision, Writes: kv.Version})
	}
	return keys
}

func (f *follower) progress() rulebook.Progress {
	return rulebook.Progress{Version: rulebook.Version, Process: f.name, Revision: f.book.Revision(), Unfinished: f.applier.unfinished()}
}

// tell stores the progress, unless etcd has it.
func (f *follower) tell(ctx context.Context, p rulebook.Progress) error {
	for !p.Equal(f.told) {
		if err := f.write(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// write stores the progress if the conditions hold. It also depends on the key's revision, so that a
// write which was given up for lost cannot land after a later one.
func (f *follower) write(ctx context.Context, p rulebook.Progress, conditions ...clientv3.Cmp) error {
	value, err := json.Marshal(p)
	if err != nil {
		return err
	}
	ctx, cancel := f.link.call(ctx)
	defer cancel()
	f.told = rulebook.Progress{}
	done, err := f.link.client.Txn(ctx).
		If(append(conditions, writtenAt(f.key, f.written))...).
		Then(clientv3.OpPut(f.key, string(value), clientv3.WithLease(f.link.lease))).
		Else(clientv3.OpGet(f.key)).
		Commit()
	switch {
	case err != nil:
		return fmt.Errorf("writing to etcd: %w", err)
	case done.Succeeded:
		f.told, f.written = p, done.Header.Revision
	default:
		f.written = revisionOf(done, 0)
	}
	return nil
}

// leave tells the others not to wait for this process any more. It does so only if every change has
// been applied, so that a process that stops in good order never fails a call.
func (f *follower) leave(ctx context.Context) (left bool, err error) {
	if f.applier.isDraining() {
		return false, nil
	}
	last := f.progress()
	last.Left = true
	err = f.write(ctx, last, writtenAt(f.link.folder+rulebook.Head, f.book.Head()))
	return f.told.Left, err
}

// wait returns when there is something to do, and after d at the latest. It also returns when closing is
// closed or the registry shuts down. A caller that has seen either already passes nil, to wait for neither.
func (f *follower) wait(ctx context.Context, d time.Duration, closing <-chan struct{}) {
	var shutDown <-chan struct{}
	if closing != nil {
		shutDown = f.reg.Done()
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	case <-closing:
	case <-shutDown:
	case drained := <-f.applier.drained:
		f.applier.noteDrained(drained)
	case <-f.deletion.events: // The key is gone, or its watch has failed.
		f.told = rulebook.Progress{}
		f.deletion.unwatch()
		f.link.unwatch()
	case changes, ok := <-f.link.events:
		if !ok || changes.Err() != nil {
			f.link.unwatch() // Its history was compacted, or etcd has no leader.
			return
		}
		f.note(changes.Events)
		f.applier.apply(f.book) // Before any request that could hang.
	}
}

func (f *follower) note(events []*clientv3.Event) {
	for _, e := range events {
		if key := keysOf(f.link.folder, e.Kv)[0]; e.Type == clientv3.EventTypeDelete {
			f.book.Delete(key.ID, key.Revision)
		} else {
			f.book.Put(key)
		}
	}
}

// report logs when the outcome of a sync changes.
func (f *follower) report(ctx context.Context, err error) {
	if healthy := err == nil; healthy == f.healthy || errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	if f.healthy = err == nil; f.healthy {
		f.log.Info("pconn: this process follows its fleet's rules again")
	} else {
		f.log.Warn("pconn: this process is out of touch with its fleet's rules, and keeps those that it has", "error", err)
	}
}
