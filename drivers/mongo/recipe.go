package mongo

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
	"github.com/pconn/pconn/drivers/mongo/internal/uri"
	"github.com/pconn/pconn/pool"
)

// recipe is all that makes the clients of one pool alike.
type recipe struct {
	uri         *uri.URI
	driver      *options.ClientOptions // or nil
	credentials credentialsFunc        // or nil
	hostCheck   uri.HostCheck          // or nil
	shared      int                    // a shared client's most sockets for operations; 0 if exclusive

	// These are set by validate, so that a weight is known without reading any file.
	monitoring   string // as the user gave it, or ""
	loadBalanced bool
}

// validate reports what would make every dial fail.
func (r *recipe) validate() error {
	o, err := r.options(r.uri.Standard())
	if err != nil {
		return err
	}
	if err := o.Validate(); err != nil {
		return fmt.Errorf("pconn: the driver refuses the URI or Config.Driver: %w", err)
	}
	if r.credentials != nil && !shim.CanAskForPassword(o.Auth.AuthMechanism) {
		return errors.New("pconn: Config.Credentials works with SCRAM and PLAIN; give other mechanisms their callback in Config.Driver")
	}
	r.monitoring = valueOf(o.ServerMonitoringMode)
	r.loadBalanced = valueOf(o.LoadBalanced)
	return nil
}

func valueOf[T any](option *T) (value T) {
	if option != nil {
		value = *option
	}
	return value
}

// options returns new options for one client, since the driver changes those it is
// given. It reads the URI's certificate files, so that a dial finds renewed ones.
func (r *recipe) options(uri string) (*options.ClientOptions, error) {
	fromURI := options.Client().ApplyURI(uri)
	if fromURI.TLSConfig != nil {
		if err := r.uri.SetTrust(fromURI.TLSConfig); err != nil {
			return nil, err
		}
	}
	hasCertificate := fromURI.TLSConfig != nil && fromURI.TLSConfig.Certificates != nil
	if hasCertificate && r.shared > 0 {
		fromURI.TLSConfig.GetClientCertificate = rereadCertificate(uri, fromURI.TLSConfig.Certificates[0])
	}
	o := options.MergeClientOptions(fromURI, r.driver)
	if o.Auth != nil {
		auth := *o.Auth
		if from := fromURI.Auth; from != nil {
			// The URI has the user and password of the whole Config.
			auth.Username, auth.Password, auth.PasswordSet = from.Username, from.Password, from.PasswordSet
			auth.AuthMechanism = cmp.Or(auth.AuthMechanism, from.AuthMechanism)
			// Another mechanism, such as X.509, has a source of its own.
			sourceFits := auth.AuthMechanism == from.AuthMechanism || strings.HasPrefix(auth.AuthMechanism, "SCRAM")
			if sourceFits {
				auth.AuthSource = cmp.Or(auth.AuthSource, from.AuthSource)
			}
			if auth.AuthMechanismProperties == nil {
				auth.AuthMechanismProperties = from.AuthMechanismProperties
			}
		}
		o.Auth = &auth
	}
	return o, nil
}

// layout is the sockets of a client to one server.
type layout struct {
	monitoring string
	monitors   int
	own        int // for operations, and part of the client's weight
	most       int // for operations, with the spares
}

func (l layout) weight() int { return l.monitors + l.own }

func (r *recipe) layout() layout {
	// An exclusive client needs its second socket while the first awaits a reply that came too late.
	l := layout{monitoring: cmp.Or(r.monitoring, options.ServerMonitoringModePoll), own: 1, most: 2}
	if r.shared > 0 {
		// Nothing pings a held client, so only a stream tells it of an election in time.
		l.monitoring = cmp.Or(r.monitoring, options.ServerMonitoringModeAuto)
		l.most = r.shared
	}
	switch {
	case r.loadBalanced:
		// There is no monitor, but each open cursor or transaction keeps a socket to itself.
		// If the one beside it were a spare, a full budget could block all borrowers for good.
		l.own = 2
		l.most = max(l.own, cmp.Or(r.shared, pool.DefaultMaxOpen))
	case l.monitoring == options.ServerMonitoringModePoll:
		l.monitors = 1
	default:
		l.monitors = 2 // One waits for news, and one measures the round trip.
	}
	return l
}

// rereadCertificate serves a client that outlives its certificate. While the file is
// being rewritten, the first one stands in.
func rereadCertificate(uri string, first tls.Certificate) func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		if config := options.Client().ApplyURI(uri).TLSConfig; config != nil {
			return &config.Certificates[0], nil
		}
		return &first, nil
	}
}

// recovered runs a user's callback. The driver calls those on goroutines of its own,
// where a panic would end the process.
func recovered(ctx context.Context, name string, callback func(context.Context) error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%s panicked: %v", name, v)
		}
	}()
	return callback(ctx)
}
