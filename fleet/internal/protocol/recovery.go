package protocol

import "time"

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
	missing := make(map[string]bool, len(r.peers)) // by key
	for _, p := range r.peers {
		missing[p.key] = true
	}
	newKeys := map[string]int{} // by process
	for _, e := range v.entries {
		if !missing[e.key] && e.key != me {
			newKeys[e.record.Process]++
		}
		delete(missing, e.key)
	}
	var away []peer
	for _, p := range r.peers {
		switch {
		case !missing[p.key]:
		case newKeys[p.process] > 0:
			newKeys[p.process]--
		default:
			away = append(away, p)
		}
	}
	return away
}
