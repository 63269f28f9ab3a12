package mongo

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
)

// recall closes one socket, so that the room of sp goes back to the budget.
func (s *spares) recall(sp *spare) {
	s.mu.Lock()
	sp.recalled = true
	s.releaseUnusedLocked()
	s.mu.Unlock()
	// The driver chooses among members that it finds alike, so it may take several tries.
	for pause := firstRetryPause; ; pause = min(2*pause, time.Second) {
		members, owed := s.owed()
		if !owed {
			return
		}
		// For a moment the dropped socket counts twice, as closed and as being dropped. Another
		// recall may have concluded from that count that nothing more is owed, and returned. So
		// after a drop, this recall checks again for both.
		if s.drop(members) {
			pause = firstRetryPause
			continue
		}
		select {
		case <-time.After(pause):
		case <-s.client.sockets.closed.Done():
			return
		}
	}
}

// owed tells whether the recalls need another socket closed. It also returns a read preference
// that leads to a member with a spare socket.
func (s *spares) owed() (members *readpref.ReadPref, owed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	members = readpref.PrimaryPreferred()
	for address, d := range s.members { // In random order.
		if len(d.sockets) > s.layout.own {
			members = s.preferenceLocked(address)
		}
	}
	return members, !s.closed && s.owedLocked()
}

func (s *spares) preferenceLocked(address string) *readpref.ReadPref {
	for _, server := range s.servers {
		if server.Addr.String() == address && server.Kind == "RSSecondary" {
			return readpref.SecondaryPreferred(readpref.WithTagSets(server.Tags))
		}
	}
	return readpref.PrimaryPreferred()
}

func (s *spares) owedLocked() bool {
	used := s.usedLocked()
	for _, d := range s.members {
		used -= d.dropping
	}
	return used > len(s.held)-s.recalledLocked()
}

// drop closes the socket that a ping is given, if that is a spare one and still owed.
func (s *spares) drop(members *readpref.ReadPref) (dropped bool) {
	ctx, cancel := shim.WithDrop(s.client.sockets.closed)
	defer cancel()
	var from *demand
	ctx = withErrand(ctx, func(address string) {
		if from = s.startDrop(address); from == nil {
			cancel() // The socket is not to be dropped after all.
		}
	})
	_ = s.client.admin.RunCommand(ctx, pingCommand, options.RunCmd().SetReadPreference(members))
	if from == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	from.dropping--
	return true
}

func (s *spares) startDrop(address string) *demand {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.members[address]
	hasSpare := d != nil && len(d.sockets)-d.dropping > s.layout.own
	if !hasSpare || !s.owedLocked() {
		return nil
	}
	d.dropping++
	return d
}
