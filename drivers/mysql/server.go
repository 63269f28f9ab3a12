package mysql

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/internal/killqueue"
	"github.com/pconn/pconn/internal/perregistry"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// settingsLife is how long the answer to one dial's question serves later dials.
const settingsLife = 10 * time.Second

// server is what the keys of one registry know about a server. It lasts while a source
// or a pool refers to it.
type server struct {
	listed atomic.Bool // it is a host of some list

	name       string
	pulse      pulse
	pace       loginPace
	kills      *killqueue.Queue[thread]
	statements statementAllowance
	links      linkPause
	groups     groupCounters
	logged     sync.Map // the topics that isFirst has been asked about

	mu       sync.Mutex
	settings map[keyhash.Digest]settings // by connector.shape
}

var servers perregistry.Map[server]

func serverOf(registry *pool.Registry, name string) *server {
	return servers.Get(registry, name, func() *server {
		return &server{name: name, kills: killqueue.New[thread](killConfig), settings: make(map[keyhash.Digest]settings)}
	})
}

// isFirst is true once for each topic, which is then logged. There must be few topics.
func (s *server) isFirst(topic string) bool {
	_, logged := s.logged.LoadOrStore(topic, true)
	return !logged
}

func (s *server) forgetSettings() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.settings)
}

// recall returns what a dial of that shape has lately learned.
func (s *server) recall(shape keyhash.Digest) (_ settings, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.settings[shape]
	return known, !known.expired()
}

func (s *server) remember(shape keyhash.Digest, learned settings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.settings)%64 == 63 { // Now and then, so that thousands of shapes cost no scan each.
		maps.DeleteFunc(s.settings, func(_ keyhash.Digest, old settings) bool { return old.expired() })
	}
	s.settings[shape] = learned
}
