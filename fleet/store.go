package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"github.com/pconn/pconn/fleet/internal/protocol"
)

// store is a member's link to etcd: a lease, the key attached to it, and a view
// of the fleet that a watch keeps current. One goroutine uses it at a time.
type store struct {
	client *clientv3.Client
	folder string
	ttl    time.Duration

	lease   clientv3.LeaseID // or NoLease
	key     string
	renewed time.Time // when the last answered renewal was sent; the lease lives for ttl from then
	stored  bool      // a view has shown the key
	expired bool
	renewer renewer

	view      *protocol.View // or nil, and then there is no watch
	events    clientv3.WatchChan
	stopWatch context.CancelFunc
}

// call bounds one request, so that a renewal can follow before the lease runs out.
func (s *store) call(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(clientv3.WithRequireLeader(ctx), s.ttl/3)
}

// grant takes a new lease and a new key. A late write under the old ones cannot touch them.
func (s *store) grant(ctx context.Context) error {
	ctx, cancel := s.call(ctx)
	defer cancel()
	sent := time.Now()
	granted, err := s.client.Grant(ctx, int64(s.ttl/time.Second))
	if err != nil {
		return fmt.Errorf("taking a lease from etcd: %w", err)
	}
	s.lease, s.key, s.renewed = granted.ID, fmt.Sprintf("%s%016x", s.folder, granted.ID), sent
	s.stored, s.expired = false, false
	return nil
}

func (s *store) renew(ctx context.Context) error {
	ctx, cancel := s.call(ctx)
	defer cancel()
	sent := time.Now()
	switch alive, err := s.renewer.renew(ctx, s.lease); {
	case err != nil:
		return fmt.Errorf("renewing the lease in etcd: %w", err)
	case !alive:
		s.expired = true
		s.unload() // If etcd has lost its data, the watch waits for a revision far ahead.
	default:
		s.renewed = sent
	}
	return nil
}

// lost tells whether the others have stopped counting the member.
func (s *store) lost() bool {
	return s.lease != clientv3.NoLease && (s.expired || s.stored && s.view != nil && s.view.Written(s.key) == 0)
}

// revoke removes the member's record.
func (s *store) revoke(ctx context.Context) error {
	if s.lease == clientv3.NoLease {
		return nil
	}
	ctx, cancel := s.call(ctx)
	defer cancel()
	if _, err := s.client.Revoke(ctx, s.lease); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return err
	}
	return nil
}

// load reads the fleet, and watches it from there on.
func (s *store) load(ctx context.Context, server string) error {
	s.unload()
	ctx, cancel := s.call(ctx)
	defer cancel()
	got, err := s.client.Get(ctx, s.folder, clientv3.WithPrefix())
	if err != nil {
		return fmt.Errorf("reading the fleet from etcd: %w", err)
	}
	// Watch blocks until etcd answers, and its context must outlive this call.
	// Watches with the same metadata share a stream, whose token may have expired.
	apart := metadata.AppendToOutgoingContext(s.client.Ctx(), "pconn-watch", rand.Text())
	watching, stop := context.WithCancel(clientv3.WithRequireLeader(apart))
	inTime := context.AfterFunc(ctx, stop)
	events := s.client.Watch(watching, s.folder, clientv3.WithPrefix(), clientv3.WithRev(got.Header.Revision+1))
	if !inTime() {
		return fmt.Errorf("watching the fleet in etcd: %w", ctx.Err())
	}
	s.view, s.events, s.stopWatch = &protocol.View{Server: server}, events, stop
	s.replace(got.Header.Revision, got.Kvs)
	return nil
}

func (s *store) unload() {
	if s.view != nil {
		s.stopWatch()
		s.view, s.events = nil, nil
	}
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

// reset follows a failed request. Left alone, gRPC waits up to two minutes before
// it dials again, and a restarted etcd keeps a lease only for ttl.
func (s *store) reset() {
	s.unload()
	s.client.ActiveConnection().ResetConnectBackoff()
}

// close ends both streams.
func (s *store) close() {
	s.unload()
	s.renewer.close()
}
