package mysql

import (
	"context"
	"database/sql"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
)

// Target says which host serves a Source whose DSN lists several. With one host it has no effect.
type Target int

const (
	// TargetPrimary is the host that takes writes. While none does, or several do and
	// none of them is in use yet, callers wait.
	TargetPrimary Target = iota + 1
	// TargetReplica spreads callers over the read-only hosts that are within Config.MaxLag.
	TargetReplica
	// TargetPreferReplica is TargetReplica, but takes the primary while there is no such host,
	// and when they refuse the login.
	TargetPreferReplica
	// TargetAny sends all tenants to one healthy host, for Galera and the like.
	TargetAny
)

func (t Target) valid() bool { return t >= TargetPrimary && t <= TargetAny }

// OpenReplicas returns a new *sql.DB for reads that may be a little behind. Its target is
// [TargetPreferReplica], unless the Source's own is [TargetReplica]. Under [TargetAny], that
// host stands in for the primary. With one host it is [Source.OpenDB]. The caller closes it.
func (s *Source) OpenReplicas() *sql.DB {
	c, ok := s.source.Pool.(*chooser)
	if !ok || c.target == roles.Replica {
		return s.OpenDB()
	}
	replicas := s.source
	replicas.Pool = &chooser{listed: c.listed, target: roles.PreferReplica}
	return replicas.OpenDB()
}

type (
	targetKey    struct{}
	readAfterKey struct{}
)

// WithTarget returns a context whose calls go to that target, whatever their Source's own is.
// So one *sql.DB can serve both writes and reads. A Tx or Conn stays on the host of its first
// call. With one host it has no effect.
//
// Zero stands for the Source's own target. With any other value that is no Target, calls to
// a list of hosts fail.
func WithTarget(ctx context.Context, target Target) context.Context {
	return context.WithValue(ctx, targetKey{}, target)
}

// ReadAfter returns a context whose calls go only to a host that is known to have all that
// was committed before t. Take t once the write has returned. It narrows the hosts that the
// target allows, and adds no query to a call.
//
// The primary always has those commits. A replica is known to have them once pconn has
// compared its GTIDs with the primary's, which it does twice a second. Without GTIDs only the
// primary serves, so a call with [TargetReplica] times out.
//
// If t is from another machine's clock, add the most by which that clock can be behind this
// one. Of several times in one context the latest counts, and the zero time asks for nothing.
// A Tx or Conn stays on the host of its first call. With one host it has no effect.
func ReadAfter(ctx context.Context, t time.Time) context.Context {
	if !t.After(readAfterOf(ctx)) {
		return ctx
	}
	return context.WithValue(ctx, readAfterKey{}, t)
}

func targetOf(ctx context.Context) Target {
	target, _ := ctx.Value(targetKey{}).(Target)
	return target
}

func readAfterOf(ctx context.Context) time.Time {
	t, _ := ctx.Value(readAfterKey{}).(time.Time)
	return t
}
