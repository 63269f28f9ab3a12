package dsn

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/connstr"
)

// maxHosts bounds a list, each of whose hosts gets a pool and a watcher.
const maxHosts = 32

// tcpAddresses returns a comma-separated list with each address in its canonical spelling.
func tcpAddresses(list string) (string, error) {
	if !strings.Contains(list, ",") {
		return tcpAddress(list)
	}
	if strings.Count(list, ",") >= maxHosts {
		return "", fmt.Errorf("pconn: the address lists more than %d hosts; remove some", maxHosts)
	}
	hosts := strings.Split(list, ",")
	for i, written := range hosts {
		host, err := listedAddress(strings.TrimSpace(written))
		if err == nil && slices.Contains(hosts[:i], host) {
			err = errors.New("pconn: a host is repeated; list each once")
		}
		if err != nil {
			return "", fmt.Errorf("%w (host %d of the list)", err, i+1)
		}
		hosts[i] = host
	}
	return strings.Join(hosts, ","), nil
}

// listedAddress takes no missing host for this machine, since in a list that is a slip.
func listedAddress(addr string) (string, error) {
	switch {
	case addr == "" || strings.LastIndexByte(addr, ':') == 0:
		return "", errors.New("pconn: a host is empty; write host:port,host:port")
	case strings.Trim(addr, "0123456789") == "":
		return "", errors.New("pconn: a port stands without its host; write host:port,host:port")
	case strings.ContainsAny(addr, "()"):
		return "", errors.New("pconn: a list of hosts has one pair of brackets; write tcp(host:port,host:port)")
	}
	return tcpAddress(addr)
}

// Hosts returns the addresses of a string that lists several, in the order written.
func (d *DSN) Hosts() []string {
	if !isTCP(d.Config.Net) || !strings.Contains(d.Config.Addr, ",") {
		return nil
	}
	return strings.Split(d.Config.Addr, ",")
}

func isTCP(network string) bool { return network == "tcp" || network == "tcp4" || network == "tcp6" }

// For returns what the string would mean if it named only that one of its Hosts.
func (d *DSN) For(host string) *DSN {
	one := *d
	one.Config = d.Config.Clone()
	one.Config.Addr = host
	if d.verifiesHost {
		one.Config.TLS.ServerName, _, _ = net.SplitHostPort(host)
	}
	return &one
}

// readTarget also knows the values of PostgreSQL's target_session_attrs.
func (o *options) readTarget(value string) error {
	switch connstr.Fold(strings.TrimSpace(value)) {
	case "primary", "readwrite":
		o.Target = roles.Primary
	case "replica", "readonly", "standby":
		o.Target = roles.Replica
	case "preferreplica", "preferstandby":
		o.Target = roles.PreferReplica
	case "any":
		o.Target = roles.Any
	default:
		return errors.New("pconn: target must be primary, replica, prefer-replica or any")
	}
	return nil
}
