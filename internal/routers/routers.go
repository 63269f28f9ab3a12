// Package routers lets a registry tell the process's routers which routes to forget. A router
// belongs to no registry, since each of its tenants may be routed to another.
package routers

import (
	"runtime"
	"sync"
	"weak"

	"github.com/pconn/pconn/internal/driverapi"
)

// Listener is a router's ear. The router must refer to it, since this package does so only weakly.
type Listener struct {
	// Forget drops the routes to a pool that is selected. It also discards the answers of look-ups
	// that are under way for the selected tenant, or for any if none is named. It is called under
	// no lock, and no caller may get an old route once it has returned.
	Forget func(driverapi.Selection)
}

var listeners = struct {
	sync.Mutex
	all map[weak.Pointer[Listener]]bool
}{all: map[weak.Pointer[Listener]]bool{}}

// Add has l told of each Forget, for as long as it lives.
func Add(l *Listener) {
	entry := weak.Make(l)
	listeners.Lock()
	defer listeners.Unlock()
	listeners.all[entry] = true
	runtime.AddCleanup(l, remove, entry)
}

func remove(entry weak.Pointer[Listener]) {
	listeners.Lock()
	defer listeners.Unlock()
	delete(listeners.all, entry)
}

// Forget tells all routers.
func Forget(selection driverapi.Selection) {
	for _, l := range living() {
		l.Forget(selection)
	}
}

func living() (all []*Listener) {
	listeners.Lock()
	defer listeners.Unlock()
	for entry := range listeners.all {
		if l := entry.Value(); l != nil {
			all = append(all, l)
		}
	}
	return all
}
