package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet/internal/protocol"
)

// store is a member's link to etcd: the key that is attached to its lease, and a view
// of the fleet that the watch keeps current. One goroutine uses it at a time.
type store struct {
	link
	key     string
	stored  bool // a view has shown the key
	expired bool

	view *protocol.View // or nil, and then there is no watch
}

// grant takes a new lease and a new key. A late write under the old ones cannot touch them.
func (s *store) grant(ctx context.Context) error {
	if err := s.grantLease(ctx); err != nil {
		return err
	}
	s.key = fmt.Sprintf("%s%016x", s.folder, s.lease)
	s.stored, s.expired = false, false
	return nil
}

func (s *store) renew(ctx context.Context) error {
	alive, err := s.renewLease(ctx)
	if err == nil && !alive {
		s.expired = true
	}
	if s.events == nil {
		s.unload()
	}
	return err
}

// lost tells whether the others have stopped counting the member.
func (s *store) lost() bool {
	return s.lease != clientv3.NoLease && (s.expired || s.stored && s.view != nil && s.view.Written(s.key) == 0)
}

// load reads the fleet, and watches it from there on.
func (s *store) load(ctx context.Context, server string) error {
	s.unload()
	got, err := s.readAndWatch(ctx)
	if err != nil {
		return err
	}
	s.view = &protocol.View{Server: server}
	s.replace(got.Header.Revision, got.Kvs)
	return nil
}

func (s *store) unload() {
	s.unwatch()
	s.view = nil
}

// save writes the record unless its key has changed, and reads the fleet in the
// same transaction. Of two members that claim the same room, the later thus sees
// the earlier and leaves it alone, and neither has to try again.
func (s *store) save(ctx context.Context, r protocol.Record) error {
	value, err := json.Marshal(r)
	if err != nil {
		return err
	}
	ctx, cancel := s.call(ctx)
	defer cancel()
	read := clientv3.OpGet(s.folder, clientv3.WithPrefix())
	done, err := s.client.Txn(ctx).
		If(clientv3.Compare(clientv3.ModRevision(s.key), "=", s.view.Written(s.key))).
		Then(clientv3.OpPut(s.key, string(value), clientv3.WithLease(s.lease)), read).
		Else(read).
		Commit()
	if err != nil {
		return fmt.Errorf("writing to etcd: %w", err)
	}
	s.replace(done.Header.Revision, done.Responses[len(done.Responses)-1].GetResponseRange().Kvs)
	return nil
}

func (s *store) replace(revision int64, kvs []*mvccpb.KeyValue) {
	keys := make([]protocol.Stored, len(kvs))
	for i, kv := range kvs {
		keys[i] = asStored(kv)
	}
	s.view.Replace(revision, keys)
	s.stored = s.stored || s.view.Written(s.key) != 0
}

func asStored(kv *mvccpb.KeyValue) protocol.Stored {
	return protocol.Stored{Key: string(kv.Key), Value: kv.Value, Revision: kv.ModRevision}
}

// follow keeps the view current for a while, or until ctx ends.
func (s *store) follow(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		case changes, ok := <-s.events:
			if !ok || changes.Err() != nil {
				s.unload() // Its history was compacted, or etcd has no leader.
				continue
			}
			s.apply(changes.Events)
		}
	}
}

// apply moves the view on. etcd never splits a revision's events between two
// responses, so the view is always that of one revision.
func (s *store) apply(events []*clientv3.Event) {
	seen := s.view.Revision
	for _, e := range events {
		switch {
		case e.Kv.ModRevision <= seen: // A transaction has read past it.
			continue
		case e.Type == clientv3.EventTypeDelete:
			s.view.Delete(string(e.Kv.Key))
		default:
			s.view.Put(asStored(e.Kv))
		}
		s.view.Revision = e.Kv.ModRevision
	}
}

// reset follows a failed request.
func (s *store) reset() {
	s.unload()
	s.redial()
}
