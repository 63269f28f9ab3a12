package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"
)

// link is what a member and a follower both need of etcd: a lease that shows them to be alive, and
// a watch on one folder. One goroutine uses it at a time.
type link struct {
	client *clientv3.Client
	folder string
	ttl    time.Duration

	lease   clientv3.LeaseID // or NoLease
	renewed time.Time        // when the last answered renewal was sent; the lease lives for ttl from then
	renewer renewer

	watch // on the folder
}

func newLink(client *clientv3.Client, folder string, ttl time.Duration) link {
	return link{client: client, folder: folder, ttl: ttl, renewer: renewer{client: client, maxAge: min(3*ttl, time.Minute)}}
}

// call bounds one request, so that a renewal can follow before the lease runs out.
func (l *link) call(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(clientv3.WithRequireLeader(ctx), l.ttl/3)
}

func (l *link) grantLease(ctx context.Context) error {
	ctx, cancel := l.call(ctx)
	defer cancel()
	sent := time.Now()
	granted, err := l.client.Grant(ctx, int64(l.ttl/time.Second))
	if err != nil {
		return fmt.Errorf("taking a lease from etcd: %w", err)
	}
	l.lease, l.renewed = granted.ID, sent
	return nil
}

func (l *link) nextRenewal() time.Time { return l.renewed.Add(l.ttl / 5) }

// renewalIsDue is also true without a watch. Something has failed then, and the lease may have gone with it.
func (l *link) renewalIsDue() bool {
	return l.lease != clientv3.NoLease && (l.events == nil || !time.Now().Before(l.nextRenewal()))
}

// renewLease tells whether etcd still has the lease. It ends the watch if etcd may have lost its data,
// or have been restored from a backup, since the watch would then wait for a revision far ahead.
func (l *link) renewLease(ctx context.Context) (alive bool, err error) {
	ctx, cancel := l.call(ctx)
	defer cancel()
	sent := time.Now()
	answer, err := l.renewer.renew(ctx, l.lease)
	if err != nil {
		return false, fmt.Errorf("renewing the lease in etcd: %w", err)
	}
	if answer.alive {
		l.renewed = sent
	}
	if !answer.alive || answer.reconnected {
		l.unwatch()
	}
	return answer.alive, nil
}

// revoke removes the keys that are attached to the lease.
func (l *link) revoke(ctx context.Context) error {
	if l.lease == clientv3.NoLease {
		return nil
	}
	ctx, cancel := l.call(ctx)
	defer cancel()
	if _, err := l.client.Revoke(ctx, l.lease); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return err
	}
	return nil
}

// readAndWatch reads the folder, and watches it from there on.
func (l *link) readAndWatch(ctx context.Context) (*clientv3.GetResponse, error) {
	l.unwatch()
	ctx, cancel := l.call(ctx)
	defer cancel()
	got, err := l.client.Get(ctx, l.folder, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("reading the fleet from etcd: %w", err)
	}
	l.watch, err = l.startWatch(ctx, l.folder, clientv3.WithPrefix(), clientv3.WithRev(got.Header.Revision+1))
	return got, err
}

// watch has a nil channel unless it is running.
type watch struct {
	events clientv3.WatchChan
	cancel context.CancelFunc
}

// startWatch uses ctx only for the start.
func (l *link) startWatch(ctx context.Context, key string, options ...clientv3.OpOption) (watch, error) {
	ctx, cancel := l.call(ctx)
	defer cancel()
	// Watch blocks until etcd answers, and its context must outlive this call.
	// Watches with the same metadata share a stream, whose token may have expired.
	apart := metadata.AppendToOutgoingContext(l.client.Ctx(), "pconn-watch", rand.Text())
	watching, stop := context.WithCancel(clientv3.WithRequireLeader(apart))
	inTime := context.AfterFunc(ctx, stop)
	events := l.client.Watch(watching, key, options...)
	if !inTime() {
		return watch{}, fmt.Errorf("watching the fleet in etcd: %w", ctx.Err())
	}
	return watch{events, stop}, nil
}

func (w *watch) unwatch() {
	if w.events != nil {
		w.cancel()
		w.events = nil
	}
}

// redial follows a failed request. Left alone, gRPC waits up to two minutes before it dials again,
// and a restarted etcd keeps a lease only for ttl.
func (l *link) redial() {
	l.unwatch()
	l.client.ActiveConnection().ResetConnectBackoff()
}

// closeStreams ends the watch and the renewals.
func (l *link) closeStreams() {
	l.unwatch()
	l.renewer.close()
}
