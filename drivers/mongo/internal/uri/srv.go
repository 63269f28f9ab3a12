package uri

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/pconn/pconn/keyhash"
)

var (
	// srvOptions are spent on the look-up. The driver gets its result, and would refuse them.
	srvOptions = []string{"srvallowedhostssuffix", "srvmaxhosts", "srvservicename"}
	// txtOptions are all that a TXT record may set.
	txtOptions = []string{"authsource", "loadbalanced", "replicaset"}
	// privateDomains are the names of one label under which nobody else can register.
	privateDomains = []string{"corp", "example", "home", "internal", "invalid", "local", "localhost", "mail", "test"}
)

// Resolver is the part of [net.Resolver] that mongodb+srv:// needs.
type Resolver interface {
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
	LookupTXT(ctx context.Context, name string) ([]string, error)
}

// HostCheck says whether a host from an SRV record may be used.
type HostCheck = func(host string) (bool, error)

func (u *URI) checkSRVOptions() error {
	maxHosts, service, suffix := u.option("srvmaxhosts"), u.option("srvservicename"), u.option("srvallowedhostssuffix")
	needsAllHosts := u.option("replicaset") != "" || u.option("loadbalanced") == "true"
	badMaxHosts := needsAllHosts || strings.HasPrefix(maxHosts, "-")
	badService := service == "" || len(service) > 62
	publicSuffix := !strings.Contains(suffix, ".") && !slices.Contains(privateDomains, suffix)
	switch {
	case !u.SRV && slices.ContainsFunc(srvOptions, u.has):
		return errors.New("pconn: srvMaxHosts, srvServiceName and srvAllowedHostsSuffix need mongodb+srv://; remove them")
	case u.SRV && u.option("directconnection") == "true":
		return errors.New("pconn: a direct connection needs one host; write mongodb:// and the host of the member that you want")
	case maxHosts != "" && badMaxHosts:
		return errors.New("pconn: srvMaxHosts is negative, or stands beside replicaSet or loadBalanced; remove it")
	case u.has("srvservicename") && badService:
		return errors.New("pconn: srvServiceName is empty or too long; give it 1 to 62 characters")
	case u.has("srvallowedhostssuffix") && publicSuffix:
		return errors.New("pconn: srvAllowedHostsSuffix would allow anybody's hosts; give it your own domain, such as db.example.com")
	}
	return nil
}

// Resolve returns the string to dial: [URI.Standard], with the hosts and options
// that DNS has for an SRV name. The driver's own look-up cannot be cancelled.
//
// If check is nil, the hosts must be in the name's own domain, or in srvAllowedHostsSuffix.
func (u *URI) Resolve(ctx context.Context, r Resolver, check HostCheck) (string, error) {
	if !u.SRV {
		return u.Standard(), nil
	}
	if check == nil {
		check = u.inDomain
	}
	hosts, err := u.lookUpHosts(ctx, r, check)
	if err != nil {
		return "", fmt.Errorf("pconn: the SRV records of %s: %w", u.Hosts[0], err)
	}
	options, err := u.lookUpOptions(ctx, r)
	if err != nil {
		return "", fmt.Errorf("pconn: the TXT record of %s: %w", u.Hosts[0], err)
	}
	maps.Copy(options, u.options)
	return u.format(hosts, options), nil
}

func (u *URI) lookUpHosts(ctx context.Context, r Resolver, check HostCheck) ([]string, error) {
	_, records, err := r.LookupSRV(ctx, cmp.Or(u.option("srvservicename"), "mongodb"), "tcp", u.Hosts[0])
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return nil, errors.New("there are none")
	}
	var hosts []string
	for _, record := range records {
		host := strings.ToLower(strings.TrimSuffix(record.Target, "."))
		allowed, err := check(host)
		if err != nil {
			return nil, err
		}
		if !allowed {
			return nil, fmt.Errorf("%s is outside the allowed domain suffix; if it is yours, name its domain in srvAllowedHostsSuffix", host)
		}
		hosts = append(hosts, net.JoinHostPort(host, strconv.Itoa(int(record.Port))))
	}
	if n, _ := strconv.Atoi(u.option("srvmaxhosts")); n > 0 && n < len(hosts) {
		rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
		hosts = hosts[:n]
	}
	return hosts, nil
}

// inDomain keeps a forged record from sending the password to a stranger, whose
// certificate would be valid for the host that the record names.
func (u *URI) inDomain(host string) (bool, error) {
	domain := strings.TrimSuffix(u.Hosts[0], ".")
	if strings.Count(domain, ".") >= 2 {
		_, domain, _ = strings.Cut(domain, ".")
	}
	return strings.HasSuffix(host, "."+cmp.Or(u.option("srvallowedhostssuffix"), domain)), nil
}

func (u *URI) lookUpOptions(ctx context.Context, r Resolver) (map[string][]keyhash.Secret, error) {
	records, err := r.LookupTXT(ctx, u.Hosts[0])
	// The record is optional. But a look-up that timed out must not pass for "no record",
	// which could mean another authSource.
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsTimeout {
		return nil, err
	}
	if len(records) > 1 {
		return nil, errors.New("there are several; join them with '&'")
	}
	options := map[string][]keyhash.Secret{}
	for pair := range pairs(strings.Join(records, "")) {
		name, value, found := strings.Cut(pair, "=")
		name = strings.ToLower(name)
		if !found || !slices.Contains(txtOptions, name) {
			return nil, fmt.Errorf("it cannot specify option %q, only authSource, replicaSet and loadBalanced", name)
		}
		if value, err = url.QueryUnescape(value); err != nil {
			return nil, err
		}
		options[name] = []keyhash.Secret{keyhash.NewSecret(value)}
	}
	return options, nil
}
