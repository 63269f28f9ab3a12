package mongo

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
	"github.com/pconn/pconn/internal/driverapi"
)

const (
	firstRetryPause = 2 * time.Millisecond
	lastRetryPause  = 50 * time.Millisecond
	// disconnectCheck is how long a borrower's own Disconnect may wait for a parked dial.
	disconnectCheck = time.Second
)

// spares takes room from the budget for each socket that a client's operations need
// beyond its weight.
//
// Without room, the dial is parked in the event that announces it, and the operation gets
// the next socket that falls idle.
type spares struct {
	client  *client
	layout  layout
	allowed func() bool // whether the client has use for a spare now

	mu      sync.Mutex
	members map[string]*demand
	servers []event.ServerDescription
	held    []*spare
	closed  bool
	changed chan struct{} // wakes the parked dials; nil while there is none
}

// spare is room for one socket, to whichever member.
type spare struct {
	release  func()
	recalled bool
}

// demand is the state of the driver's own pool for one member.
type demand struct {
	sockets  map[int64]bool // by the driver's id; false until logged in
	givenUp  map[int64]bool // dials that the driver has struck out before they were admitted
	dropping int            // sockets that are being closed for a recall
	parked   int            // dials that wait for room
	waiting  int            // operations without a socket
	inUse    int
}

func (d *demand) ready() (n int) {
	for _, ready := range d.sockets {
		if ready {
			n++
		}
	}
	return n
}

// unserved tells whether more operations wait than sockets are on their way.
func (d *demand) unserved() bool { return d.waiting > len(d.sockets)-d.ready() }

func (s *spares) init(c *client, l layout, allowed func() bool) {
	s.client = c
	s.layout = l
	s.allowed = allowed
	s.members = map[string]*demand{}
	c.sockets.freed = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.releaseUnusedLocked()
	}
}

// monitor returns the driver's hook, which also calls the user's.
func (s *spares) monitor(user *event.PoolMonitor) *event.PoolMonitor {
	return &event.PoolMonitor{Event: before(valueOf(user).Event, s.observe)}
}

func (s *spares) observe(e *event.PoolEvent) {
	waitEnded := e.Type == event.ConnectionCheckedOut || e.Type == event.ConnectionCheckOutFailed
	waitedLong := waitEnded && e.Duration >= slowWait
	if waitedLong && s.client.usage != nil {
		if queue := s.queue(); queue.AtMaxOpen || queue.LacksRoom {
			s.client.usage.logWait(e.Duration, queue.AtMaxOpen)
		}
	}
	s.count(e)
}

func (s *spares) count(e *event.PoolEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.members[e.Address]
	if d == nil {
		d = &demand{sockets: map[int64]bool{}, givenUp: map[int64]bool{}}
		s.members[e.Address] = d
	}
	switch e.Type {
	case event.ConnectionPoolCreated: // The member is new, or has come back. Ids begin again.
		clear(d.givenUp)
	case event.ConnectionCheckOutStarted:
		d.waiting++
		if d.waiting == 1 {
			s.wakeLocked()
		}
	case event.ConnectionCheckOutFailed:
		d.waiting--
	case event.ConnectionCheckedOut:
		d.waiting--
		d.inUse++
	case event.ConnectionCheckedIn:
		d.inUse--
	case shim.BeforeDial:
		s.admitLocked(e.Address, d, e.ConnectionID)
	case event.ConnectionReady:
		if _, ok := d.sockets[e.ConnectionID]; ok {
			d.sockets[e.ConnectionID] = true
		}
	case event.ConnectionClosed:
		if _, admitted := d.sockets[e.ConnectionID]; !admitted {
			d.givenUp[e.ConnectionID] = true
		}
		delete(d.sockets, e.ConnectionID)
		s.releaseUnusedLocked()
		s.wakeLocked()
	}
}

// admitLocked returns once a new socket has room. It lets go of the lock meanwhile.
//
// It also returns, and admits nothing, if the driver is closing its pool, which waits for this
// goroutine, or has given the dial up, as it does when a heartbeat times out. The driver
// announces the end of a socket only once, so one that was admitted after that would hold
// its room for good. It still makes such a dial, within the client's weight, and closes the socket at once.
func (s *spares) admitLocked(address string, d *demand, id int64) {
	d.parked++
	defer func() { d.parked-- }()
	defer delete(d.givenUp, id)
	checked := time.Now()
	for pause := firstRetryPause; !d.givenUp[id]; pause = min(2*pause, lastRetryPause) {
		if s.hasRoomLocked(d) || s.extendLocked(d) {
			d.sockets[id] = false
			return
		}
		if s.closed || !s.isMemberLocked(address) {
			return
		}
		s.parkLocked(d, pause)
		if time.Since(checked) >= disconnectCheck {
			checked = time.Now()
			s.checkDisconnectLocked()
		}
	}
}

func (s *spares) isMemberLocked(address string) bool {
	return slices.ContainsFunc(s.servers, func(m event.ServerDescription) bool { return m.Addr.String() == address })
}

func (s *spares) parkLocked(d *demand, pause time.Duration) {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	changed := s.changed
	if d.waiting == 0 {
		pause = disconnectCheck
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-changed:
		time.Sleep(firstRetryPause) // An operation that finds an idle socket takes it meanwhile, and then needs no dial.
	case <-time.After(pause): // The budget does not tell when it has room again, so the dial asks once more.
	}
}

func (s *spares) checkDisconnectLocked() {
	s.mu.Unlock()
	disconnecting := shim.Disconnecting(withErrand(context.Background(), nil), s.client.admin.Client())
	s.mu.Lock()
	s.closed = s.closed || disconnecting
}

func (s *spares) wakeLocked() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *spares) hasRoomLocked(d *demand) bool {
	withinWeight := len(d.sockets) < s.layout.own
	unusedSpares := len(s.held) - s.recalledLocked() - s.usedLocked()
	return withinWeight || unusedSpares > 0
}

func (s *spares) extendLocked(d *demand) bool {
	canAsk := !s.closed && s.client.slot != nil
	owesRoom := s.recalledLocked() > 0
	if !canAsk || owesRoom {
		return false
	}
	if hasUse := d.unserved() && s.allowed(); !hasUse {
		return false
	}
	sp := &spare{}
	release, ok := s.client.slot.Extend(func() { s.recall(sp) })
	if ok {
		sp.release = release
		s.held = append(s.held, sp)
		s.client.sockets.addSpare()
	}
	return ok
}

// usedLocked counts the sockets that are beyond the client's weight.
func (s *spares) usedLocked() (n int) {
	for _, d := range s.members {
		n += max(0, len(d.sockets)-s.layout.own)
	}
	return n
}

func (s *spares) recalledLocked() (n int) {
	for _, sp := range s.held {
		if sp.recalled {
			n++
		}
	}
	return n
}

// releaseUnusedLocked gives back the room of the sockets that have been closed. Room that
// nobody has recalled stays if a parked dial is about to take it.
func (s *spares) releaseUnusedLocked() {
	for len(s.held) > s.usedLocked() {
		i := slices.IndexFunc(s.held, func(sp *spare) bool { return sp.recalled })
		if recalled := i >= 0; !recalled && s.wantedLocked() {
			return
		}
		if !s.client.sockets.removeSpare() {
			return
		}
		i = max(i, 0)
		s.held[i].release()
		s.held = slices.Delete(s.held, i, i+1)
	}
}

func (s *spares) wantedLocked() bool {
	for _, d := range s.members {
		if d.parked > 0 && d.waiting > 0 {
			return true
		}
	}
	return false
}

func (s *spares) setServers(servers []event.ServerDescription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.servers = servers
	s.wakeLocked()
}

func (s *spares) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.wakeLocked()
}

// saturated tells whether all sockets to a member are at work, and it can have no more.
func (s *spares) saturated() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.members {
		allAtWork := d.inUse > 0 && d.inUse >= len(d.sockets)
		cannotGrow := d.parked > 0 || d.inUse >= s.layout.most
		if allAtWork && cannotGrow {
			return true
		}
	}
	return false
}

// queue describes the operations that wait for a socket. It leaves the databases out.
func (s *spares) queue() driverapi.SharedUse {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue := driverapi.SharedUse{MaxOpen: s.layout.most}
	for _, d := range s.members {
		if d.waiting == 0 {
			continue
		}
		idle := max(0, d.ready()-d.inUse) // An operation that is about to take one of these does not wait.
		queue.Waiting += max(0, d.waiting-idle)
		queue.AtMaxOpen = queue.AtMaxOpen || d.ready() >= s.layout.most
		queue.LacksRoom = queue.LacksRoom || d.parked > 0
	}
	return queue
}

// idle returns the most idle sockets that the client has to any member.
func (s *spares) idle() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.members {
		n = max(n, d.ready()-d.inUse)
	}
	return n
}
