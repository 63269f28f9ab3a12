package mysql

import (
	"context"
	"errors"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql/internal/route"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// watchAccount is Config.WatchUser on each host of a list. It implements route.Account.
type watchAccount struct {
	identity   route.Identity
	options    pool.Options
	keys       []keyhash.Key // like connectors, in the order of the cluster's hosts
	connectors []*connector
	cluster    *cluster // which keeps that order while the account exists
}

// newWatchAccount returns nil unless the spec lists several hosts and has a WatchUser.
func (s spec) newWatchAccount() (route.Account, error) {
	cfg := &s.config
	if s.parsed.Hosts() == nil || cfg.WatchUser == "" {
		return nil, nil
	}
	// Neither the tenants' password nor their callback may stand in for an empty WatchPassword.
	cfg.User, cfg.Password, cfg.Credentials = cfg.WatchUser, cfg.WatchPassword, nil
	a := &watchAccount{options: cfg.Pool, cluster: clusterOf(cfg.Pool.Registry, s.parsed.Hosts())}
	for _, host := range a.cluster.servers {
		one := s
		one.parsed = s.parsed.For(host.name)
		one.parsed.Config.Passwd = ""
		first, err := one.config.driverConfig(one.parsed, nil)
		if err != nil {
			return nil, err
		}
		key, err := one.key(first)
		if err != nil {
			return nil, err
		}
		a.keys = append(a.keys, key)
		a.connectors = append(a.connectors, newConnector(&one.config, one.parsed, key))
	}
	a.identity = s.identity(a.keys[0])
	return a, nil
}

func (a *watchAccount) Identity() route.Identity           { return a.identity }
func (a *watchAccount) Diagnose(err error) route.Diagnosis { return a.connectors[0].diagnose(err) }
func (*watchAccount) Blocked() bool                        { return false } // It has no pool to ask.

func (a *watchAccount) Password(ctx context.Context) (keyhash.Digest, error) {
	return a.connectors[0].password(ctx)
}

func (a *watchAccount) Probe(host int) (route.Probe, error) {
	return newHostReader(a.keys[host], a.connectors[host], a.options)
}

// identity tells the account of a key from others. Its database does not matter to a watcher.
func (s spec) identity(key keyhash.Key) route.Identity {
	login := keyhash.Key{User: key.User, Password: key.Password}
	rotates := s.config.Credentials != nil
	if rotates {
		login.Options = keyhash.NewSecret(s.unique)
	}
	return route.Identity{Login: login.Digest(), Way: keyhash.Key{Options: key.Options}.Digest(), Rotates: rotates}
}

// password returns a digest of what a login would send now.
func (c *connector) password(ctx context.Context) (digest keyhash.Digest, err error) {
	defer func() { // No pool stands between the callback and the watcher's goroutine.
		if recover() != nil {
			err = errors.New("pconn: the Credentials callback has panicked")
		}
	}()
	cfg, err := c.configure(ctx, new(gomysql.NopLogger))
	if err != nil {
		return keyhash.Digest{}, err
	}
	return keyhash.Key{User: cfg.User, Password: keyhash.NewSecret(cfg.Passwd)}.Digest(), nil
}

// These stand for errAccessDenied with some ways of logging in. MySQL 8.4 can give the first
// to a user that it does not have.
const (
	errPluginNotLoaded     = 1524
	errLoginDeniedByPlugin = 1698
)

// diagnose says what the error of a checkout means for the choice of a host.
func (c *connector) diagnose(err error) route.Diagnosis {
	code := errorNumber(err)
	d := route.Diagnosis{Fault: route.OwnFault, Trouble: "the login failed"}
	if code != 0 {
		d.Trouble = "error " + text(code)
	}
	dial, _ := errors.AsType[*dialError](err)
	outage := dial != nil && faultOf(dial.error, false) == pool.FaultServer
	switch {
	case errors.Is(err, pool.ErrTimeout), errors.Is(err, pool.ErrTooManyWaiters):
		d.Trouble = "no connection was to be had"
	case errors.Is(err, pool.ErrShutdown), errors.Is(err, pool.ErrBlocked):
	case code == errAccessDenied, code == errPluginNotLoaded, code == errLoginDeniedByPlugin:
		d.Fault = route.WrongPassword
	case code == errTooManyConnections, code == errUnknownDatabase, code == errDatabaseDenied:
		d.Fault = route.NotHere
	case code == errOfflineMode, code == errNodeNotReady, outage && code != 0:
		d.Fault = route.Outage
	case outage && c.ownRoute:
		d = route.Diagnosis{Fault: route.OutageOrTunnel, Trouble: dial.Error()}
	case outage:
		d = route.Diagnosis{Fault: route.Outage, Trouble: dial.Error()}
	case code == 0:
		d.Fault = route.Unexplained
	}
	return d
}
