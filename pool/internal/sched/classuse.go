package sched

// ClassUse returns the sockets that the pool has lent to the callers of a class.
func (p *Pool) ClassUse(classIndex int) (sockets int) {
	for c := range p.conns.All {
		isLent := c.state == inUse || c.state == checking
		if isLent && c.lane != nil && c.lane.classIndex == classIndex {
			sockets += c.weight
		}
	}
	return sockets
}
