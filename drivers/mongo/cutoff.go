package mongo

// A write that is cut off in a borrower's own session is not killed at once, since the borrower
// may go on with that session. Closing the client kills it, but other tenants can keep a shared
// client open for good. So a tenant's last handle kills what that tenant has left.

// holder says whose a handle or a command is. The tenant is empty where no router or context names one.
type holder struct{ tenant, database string }

// departure is the close of a handle.
type departure struct {
	holder
	wasTenantsLast, wasDatabasesLast bool
}

// leavesBehind tells whether nobody is left who could go on with that sender's session.
func (d departure) leavesBehind(sender holder) bool {
	if sender.tenant == "" {
		return sender.database == d.database && d.wasDatabasesLast
	}
	return sender.tenant == d.tenant && d.wasTenantsLast
}

// noteCutOffLocked remembers a session that the driver will give to no other borrower.
func (s *sessions) noteCutOffLocked(key session, sender holder) {
	if s.cutOff == nil {
		s.cutOff = map[session]holder{}
	}
	if len(s.cutOff) < maxSessions {
		s.cutOff[key] = sender
	}
}

func (s *sessions) killLeftBehind(d departure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, sender := range s.cutOff {
		if d.leavesBehind(sender) {
			delete(s.cutOff, key)
			s.killLocked(key)
		}
	}
}
