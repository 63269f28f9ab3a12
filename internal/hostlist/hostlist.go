// Package hostlist gives the spellings of one list of addresses one form.
package hostlist

import (
	"net"
	"slices"
	"strings"
)

// Canonical returns the addresses trimmed, in lower case, sorted and without
// repeats. Socket paths keep their case.
func Canonical(addresses []string) []string {
	out := make([]string, len(addresses))
	for i, address := range addresses {
		out[i] = strings.TrimSpace(address)
		if !IsPath(address) {
			out[i] = strings.ToLower(out[i])
		}
	}
	slices.Sort(out)
	return slices.Compact(out)
}

// IsPath tells a socket path from a host.
func IsPath(address string) bool { return strings.ContainsAny(address, `/\`) }

// Covers tells whether a user means a server by a name, which may lack ports or list it among other
// hosts. Both are in their canonical form.
func Covers(name, server string) bool {
	means := func(spelling string) bool { return spelling == server || spelling == WithoutPorts(server) }
	if means(name) {
		return true
	}
	return strings.Contains(name, ",") && slices.ContainsFunc(strings.Split(name, ","), means)
}

// WithoutPorts returns a comma-separated list as it is spelled with no ports.
func WithoutPorts(list string) string {
	addresses := strings.Split(list, ",")
	for i, address := range addresses {
		if _, port, err := net.SplitHostPort(address); err == nil && !IsPath(address) {
			addresses[i] = strings.TrimSuffix(address, ":"+port)
		}
	}
	return strings.Join(Canonical(addresses), ",")
}
