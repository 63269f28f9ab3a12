package mysql

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route"
	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/defaults"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

type lease = pool.Lease[*sqlconn.Real]

// member is one key's way to one host.
type member struct {
	pool      sqlconn.Port
	connector *connector
	options   pool.Options
}

// listed is a source's pools on a list of hosts. It implements route.Lender.
type listed struct {
	cluster      *cluster
	members      []*member // in the order of the cluster's hosts
	identity     route.Identity
	watchAccount route.Account // or nil
	maxLag       time.Duration
	writesToAny  bool
	kept         *keptPlaces // nil except under KeepSessions
}

// chooser is the sqlconn.Lender of a list of hosts. Package route makes its choices.
type chooser struct {
	*listed
	target roles.Target // unless the caller's context has one
}

// Acquire borrows from the host that suits the caller.
func (c *chooser) Acquire(ctx context.Context, call driverapi.Call) (lease, error) {
	request, err := c.request(ctx)
	if err != nil {
		return lease{}, err
	}
	l, grant, err := route.Borrow[lease](ctx, c.cluster.Cluster, c.listed, request, call)
	if err != nil {
		return lease{}, err
	}
	conn := l.Conn()
	if conn == nil { // An operator has ended the lease already.
		grant.Returned()
		return l, nil
	}
	conn.OnReturn(grant.Returned)
	if c.kept != nil && !grant.Detour {
		c.kept.follow(request.Target, &keptPlace{grant.Host, c.members[grant.Host].pool, sessionOf(conn).connector})
	}
	return l, nil
}

// current waits for the host that a checkout would go to, and takes no connection.
func (c *chooser) current(ctx context.Context) (*member, error) {
	request, err := c.request(ctx)
	if err != nil {
		return nil, err
	}
	host, err := c.cluster.Choose(ctx, c.listed, request)
	if err != nil {
		return nil, err
	}
	return c.members[host], nil
}

func (c *chooser) request(ctx context.Context) (route.Request, error) {
	want := roles.Want{Target: c.target, MaxLag: c.maxLag, WritesToAny: c.writesToAny, After: readAfterOf(ctx)}
	switch target := targetOf(ctx); {
	case target.valid():
		want.Target = roles.Target(target)
	case target != 0:
		return route.Request{}, fmt.Errorf("pconn: WithTarget was given %d; use TargetPrimary, TargetReplica, TargetPreferReplica or TargetAny", target)
	}
	request := route.Request{Want: want}
	if c.kept != nil {
		if place := c.kept.byTarget[want.Target].Load(); place != nil {
			request.Stay = roles.Only(place.host)
		}
	}
	return request, nil
}

// Key returns the members' key, with all their hosts.
func (l *listed) Key() keyhash.Key {
	key := l.members[0].pool.Key()
	for _, m := range l.members[1:] {
		key.Hosts = append(key.Hosts, m.pool.Key().Hosts...)
	}
	return key
}

func (l *listed) Reset() {
	for _, m := range l.members {
		m.pool.Reset()
	}
}

func (l *listed) Borrow(ctx context.Context, host int, call driverapi.Call) (lease, roles.Connection, error) {
	borrowed, err := l.members[host].pool.Acquire(ctx, call)
	conn := borrowed.Conn()
	if conn == nil {
		return borrowed, roles.Connection{}, err
	}
	s := sessionOf(conn)
	return borrowed, roles.Connection{Run: s.routeRun, LoggedInAt: s.loggedInAt, ReadOnly: s.settings.readOnly}, nil
}

func (l *listed) Controls(host int) driverapi.Controls { return l.members[host].pool }

func (l *listed) Settings() route.Settings {
	options := &l.members[0].options
	return route.Settings{
		PingTimeout:  defaults.Duration(options.PingTimeout, defaults.PingTimeout),
		IdleTimeout:  defaults.Duration(options.IdleTimeout, defaults.IdleTimeout),
		WaitTimeout:  defaults.Duration(options.WaitTimeout, defaults.WaitTimeout),
		WatchAccount: l.watchAccount,
	}
}

func (l *listed) Identity() route.Identity { return l.identity }

func (l *listed) Password(ctx context.Context) (keyhash.Digest, error) {
	return l.members[0].connector.password(ctx)
}

func (l *listed) Probe(host int) (route.Probe, error) {
	m := l.members[host]
	key := m.pool.Key()
	key.Tenant = "" // The watcher is no tenant, so no tenant's hold, cap or block may reach it.
	return newHostReader(key, m.connector, m.options)
}

func (l *listed) Diagnose(err error) route.Diagnosis { return l.members[0].connector.diagnose(err) }

func (l *listed) Blocked() bool {
	return !slices.ContainsFunc(l.members, func(m *member) bool { return m.pool.Access() != driverapi.Blocked })
}

// noteRun lets a connection to a listed host know its server, since a name may lead to several.
func (s *session) noteRun(ctx context.Context) error {
	c, run := s.connector, s.thread.run
	if c.noKill && c.server.listed.Load() {
		rows, _, err := s.ask(ctx, threadQuery)
		if err != nil {
			return err
		}
		// A proxy that runs statements on threads of its choice may also choose the server.
		if len(rows) > 0 && (s.tag != "" || s.greetedAs(number(rows[0][0]))) {
			run = rows[0][1]
		}
	}
	s.routeRun = steadyRun(run)
	return nil
}

// steadyRun takes the second out of a value of serverRun, since any account can change that.
func steadyRun(run string) string {
	start, machine, found := strings.Cut(run, " ")
	if !found {
		return ""
	}
	return strconv.FormatInt(number(start)>>32, 10) + " " + machine
}
