package pool

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pconn/pconn/internal/hostlist"
)

var (
	// connectionString matches an address that has a scheme, a user, a network or a database.
	connectionString = regexp.MustCompile(`://|^[^/]+@|^\w+\(|^[^/]*:\d+/`)
	// withPassword is for the whole name, since a password may have commas and slashes.
	withPassword = regexp.MustCompile(`(?is)^[^/]*:.*@|\b(password|pwd)\s*=`)
)

// serverName returns the canonical form of a name that a user gave.
func (v *validator) serverName(name string) string {
	if len(name) > 64<<10 {
		v.fail("the server's name is longer than 64 KiB")
		return ""
	}
	addresses := hostlist.Canonical(strings.Split(name, ","))
	switch {
	case addresses[0] == "":
		v.fail("the server's name is empty or lists an empty host")
	case withPassword.MatchString(name), slices.ContainsFunc(addresses, connectionString.MatchString):
		v.fail(`the server's name looks like a connection string; give only its address, such as "db.example:3306"`)
	}
	return strings.Join(addresses, ",")
}

// serverMeantLocked returns the server that a user means by name, which may lack ports.
func (r *Registry) serverMeantLocked(name string) (*server, error) {
	var matches []string
	if r.servers[name] == nil && hostlist.WithoutPorts(name) == name {
		for other := range r.servers {
			if hostlist.WithoutPorts(other) == name {
				matches = append(matches, other)
			}
		}
	}
	switch len(matches) {
	case 0:
		return r.serverLocked(name), nil
	case 1:
		return r.servers[matches[0]], nil
	}
	slices.Sort(matches)
	return nil, fmt.Errorf("pconn: %q could be any of the servers %q; add the port", name, matches)
}

// hostsOf returns the hosts of a name that has commas, and otherwise nothing.
func hostsOf(name string) []string {
	if !strings.Contains(name, ",") {
		return nil
	}
	return strings.Split(name, ",")
}

// changeServers takes the lock for a change to the servers that a user means by name. A name with
// commas may be one server, as a MongoDB replica set is, or a list of MySQL hosts that each have a
// budget. Either may come into use later, so the change is made to all of them.
func (r *Registry) changeServers(name string, changeLocked func([]*server) error) error {
	var v validator
	if name = v.serverName(name); v.err != nil {
		return v.err
	}
	r.lock()
	defer r.unlock()
	named, err := r.serverMeantLocked(name)
	if err != nil {
		return err
	}
	named.onlyInList = false
	servers := []*server{named}
	defer func() {
		for _, s := range servers {
			s.forgetIfUnusedLocked()
		}
	}()
	for _, host := range hostsOf(name) {
		s, err := r.serverMeantLocked(host)
		if err != nil && named.pools > 0 {
			continue // The name is that of a server in use, so it is not ambiguous.
		} else if err != nil {
			return err
		}
		s.onlyInList = s.onlyInList || s.isUnusedLocked()
		servers = append(servers, s)
	}
	return changeLocked(servers)
}

// isHostListLocked tells whether a name is that of a list of hosts which each have a budget.
func (r *Registry) isHostListLocked(name string) bool {
	if hostsOf(name) == nil {
		return false
	}
	for list := range r.hostLists {
		if name == list || name == hostlist.WithoutPorts(list) {
			return true
		}
	}
	return false
}

// isPhantomLocked tells that the server stands only for a reading of a name with commas that has
// not come true.
func (s *server) isPhantomLocked() bool {
	if s.pools > 0 || s.share != nil {
		return false
	}
	return s.onlyInList || s.reg.isHostListLocked(s.name)
}
