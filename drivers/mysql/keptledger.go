package mysql

import (
	"sync"
	"sync/atomic"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/pool"
)

// keptLedger is what a connector's kept sessions hold, and who has lost one. It goes by tenant,
// since those of a Router have the connector in common. Without a Router the tenant is "".
type keptLedger struct {
	mu      sync.Mutex
	atStake map[string]int  // how many sessions hold something
	lost    map[string]bool // one of those is gone, and no statement has been told
}

func (l *keptLedger) addStake(tenant string, sessions int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.atStake == nil {
		l.atStake = map[string]int{}
	}
	if l.atStake[tenant] += sessions; l.atStake[tenant] == 0 {
		delete(l.atStake, tenant)
	}
}

func (l *keptLedger) setLost(tenant string, lost bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !lost {
		delete(l.lost, tenant)
		return
	}
	if l.lost == nil {
		l.lost = map[string]bool{}
	}
	l.lost[tenant] = true
}

// takeLoss reports each loss once.
func (l *keptLedger) takeLoss(tenant string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	lost := l.lost[tenant]
	delete(l.lost, tenant)
	return lost
}

// wouldMiss reports whether a tenant who goes elsewhere must be told of a loss.
func (l *keptLedger) wouldMiss(tenant string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.atStake[tenant] > 0 || l.lost[tenant]
}

// keptPlaces say where the sessions of a source, or of a Router's tenant, are under KeepSessions.
type keptPlaces struct {
	tenant   string
	byTarget [roles.Any + 1]atomic.Pointer[keptPlace]
}

type keptPlace struct {
	host      int
	pool      sqlconn.Port
	connector *connector // that of the pool
}

// follow is told where each lease is. Sessions cannot follow to another host or route, so
// whatever they held is lost.
func (k *keptPlaces) follow(target roles.Target, place *keptPlace) {
	old := k.byTarget[target].Swap(place)
	if old == nil || old.connector == place.connector {
		return
	}
	lost := old.connector.kept.wouldMiss(k.tenant)
	place.connector.kept.setLost(k.tenant, lost)
	switch c := old.connector; {
	case k.tenant == "" && old.host != place.host:
		old.pool.Reset()
	case k.tenant != "" && lost: // Reset would end the sessions of the source's other tenants too.
		// The match is valid, and after Shutdown there is nothing to retire.
		_ = c.registry.Retire(pool.Match{Server: c.server.name, Database: c.database, Tenant: k.tenant})
	}
}
