package protocol

import (
	"slices"
	"time"
)

// recovery keeps a member from growing after an outage of etcd. When many records
// are lost at once, those who return first see room that the others still use.
type recovery struct {
	peers []peer    // in the last view, or awaited
	share int       // the member's, when the outage ended
	end   time.Time // after this, those who are still away count as crashed
	noted *division // of the last view, if peers has only its members
}

type peer struct{ key, process string }

// awaits notes who is in the view, and tells whether a member that was there
// before the outage has yet to return.
func (r *recovery) awaits(now time.Time, v *View, me string) bool {
	if r.noted == v.division() {
		return false
	}
	var away []peer
	if now.Before(r.end) {
		away = r.away(v, me)
	}
	r.peers = append(r.peers[:0], away...)
	for _, e := range v.entries {
		if e.key != me {
			r.peers = append(r.peers, peer{e.key, e.record.Process})
		}
	}
	if r.noted = nil; len(away) == 0 {
		r.noted = v.division()
	}
	return len(away) > 0
}

// away returns the peers who are not in the view. One that lost its record returns
// under a new key, and is known by its process.
func (r *recovery) away(v *View, me string) []peer {
	away := slices.DeleteFunc(slices.Clone(r.peers), func(p peer) bool { return v.index(p.key) >= 0 })
	for _, e := range v.entries {
		i := slices.IndexFunc(away, func(p peer) bool { return p.process == e.record.Process })
		if i >= 0 && e.key != me && !slices.Contains(r.peers, peer{e.key, e.record.Process}) {
			away = slices.Delete(away, i, i+1)
		}
	}
	return away
}
