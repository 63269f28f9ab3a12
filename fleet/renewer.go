package fleet

import (
	"context"
	"errors"
	"io"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// renewer renews leases on a lasting stream. Neither of the client's ways will do:
//
//   - KeepAlive gives a lease up after ttl of silence, although a restarted etcd
//     still has it, and does not tell when it sent.
//   - KeepAliveOnce opens a stream, and so logs in, for each renewal.
type renewer struct {
	client *clientv3.Client
	// maxAge is how long a stream serves. The next one's login keeps the client's
	// token fresh, which matters since etcd 3.4.16 refuses even a login with a stale one.
	maxAge time.Duration

	opened time.Time
	stream etcdserverpb.Lease_LeaseKeepAliveClient // or nil
	stop   context.CancelFunc
}

// renewal is etcd's answer.
type renewal struct {
	alive bool // etcd still has the lease
	// reconnected tells that the stream had broken since the last renewal.
	reconnected bool
}

func (r *renewer) renew(ctx context.Context, lease clientv3.LeaseID) (answer renewal, err error) {
	reused := r.stream != nil
	answer.alive, err = r.exchange(ctx, lease)
	// A stream that broke between two renewals says nothing of etcd's present state.
	answer.reconnected = err != nil && reused && ctx.Err() == nil
	// An old stream is replaced at once, so that there is always one that would show a break.
	isOld := err == nil && time.Since(r.opened) > r.maxAge
	if answer.reconnected || isOld {
		r.close()
		answer.alive, err = r.exchange(ctx, lease)
	}
	return answer, clientv3.ContextError(ctx, err)
}

func (r *renewer) exchange(ctx context.Context, lease clientv3.LeaseID) (alive bool, err error) {
	var streaming context.Context
	if r.stream == nil {
		r.opened = time.Now()
		streaming, r.stop = context.WithCancel(clientv3.WithRequireLeader(r.client.Ctx()))
	}
	inTime := context.AfterFunc(ctx, r.stop)
	defer func() {
		if !inTime() || err != nil {
			r.close()
		}
	}()
	if r.stream == nil {
		if r.stream, err = clientv3.RetryLeaseClient(r.client).LeaseKeepAlive(streaming, grpc.WaitForReady(true)); err != nil {
			return false, err
		}
	}
	// After io.EOF, it is Recv that has the cause.
	if err := r.stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: int64(lease)}); err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	answer, err := r.stream.Recv()
	return answer.GetTTL() > 0, err
}

func (r *renewer) close() {
	if r.stop != nil {
		r.stop()
	}
	r.stream, r.stop = nil, nil
}
