package mongo_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

func TestTLS(t *testing.T) {
	ca := cert.NewCA(t)
	srv := server.Start(t, server.MongoConfig{TLS: ca.Server(t, "127.0.0.1")})
	withCA := "&tlsCAFile=" + url.QueryEscape(ca.File)
	encrypted := func(t *testing.T) (sockets int64) {
		status, err := run(t.Context(), srv.Admin.Database("admin"), "serverStatus", 1)
		must.OK(t, err)
		for _, version := range []string{"1.2", "1.3"} {
			sockets += status.Lookup("transportSecurity", version).AsInt64()
		}
		return sockets
	}
	unverified := func(t *testing.T, cfg mongo.Config) {
		t.Helper()
		for name, borrow := range borrowers {
			err := request(t.Context(), borrow, newSource(t, cfg))
			if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
				t.Errorf("%s: got %v, want a certificate that fails verification", name, err)
			}
		}
	}

	t.Run("no caller gets less than it asked for", func(t *testing.T) {
		tn := newTenant(t, srv)
		plain := tn.URI
		// Each finds the pool warm with all the weaker ones.
		for _, c := range []struct {
			options string
			config  *tls.Config
			sockets int64
		}{{"", nil, 0}, {"&tlsInsecure=true", nil, 2}, {withCA, nil, 2}, {"", ca.ClientConfig(), 2}} {
			tn.URI, tn.TLS = plain+c.options, c.config
			before := encrypted(t)
			must.OK(t, request(t.Context(), exclusive, tn.source(t)))
			equal(t, "encrypted sockets with "+c.options, encrypted(t)-before, c.sockets)
		}
		tn.URI, tn.TLS = plain+"&tls=True", nil
		unverified(t, tn.Config)
		tn.URI, tn.TLS = plain, ca.ClientConfig()
		tn.TLS.ServerName = "other.example"
		unverified(t, tn.Config)
		equal(t, "the server's last error", tn.reg.Info().Servers[0].LastError, "")
	})

	t.Run("each option skips only what it names", func(t *testing.T) {
		tn := newTenant(t, srv)
		tn.URI = strings.Replace(tn.URI, "127.0.0.1", "other.example", 1)
		tn.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, srv.Addr)
		}
		base, strangers := tn.URI, "&tlsCAFile="+url.QueryEscape(cert.NewCA(t).File)
		for _, options := range []string{withCA, strangers + "&tlsAllowInvalidHostnames=true", "&tlsAllowInvalidHostnames=true"} {
			tn.URI = base + options
			unverified(t, tn.Config)
		}
		for _, options := range []string{withCA + "&tlsAllowInvalidHostnames=true", strangers + "&tlsAllowInvalidCertificates=true"} {
			tn.URI = base + options
			must.OK(t, request(t.Context(), exclusive, tn.source(t)))
		}
	})

	t.Run("the server's alert costs only its own key", func(t *testing.T) {
		tn := newTenant(t, srv)
		var expired atomic.Bool
		good, bad := ca.Client(t, "app").ClientConfig(), cert.NewCA(t).Client(t, "app").ClientConfig()
		tn.TLS = ca.ClientConfig()
		tn.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if expired.Load() {
				return &bad.Certificates[0], nil
			}
			return &good.Certificates[0], nil
		}
		src := tn.source(t)
		must.OK(t, connect(t, src).Discard()) // Settings that have worked once are the likeliest to put the blame elsewhere.
		expired.Store(true)
		tn.TLS = good
		server.Eventually(t, "three dials have failed", func() bool {
			if request(t.Context(), exclusive, src) == nil {
				t.Fatal("the server took a stranger's certificate")
			}
			equal(t, "the server's last error", tn.reg.Info().Servers[0].LastError, "")
			must.OK(t, request(t.Context(), exclusive, tn.source(t)))
			return stats(tn.reg).DialErrors >= 3
		})
	})

	t.Run("a server without TLS is refused", func(t *testing.T) {
		tn := newTenant(t, standalone.Get(t))
		warm(t, tn.source(t), 1)
		tn.URI += "&tls=true"
		if request(t.Context(), exclusive, tn.source(t)) == nil {
			t.Error("a TLS caller was served in plaintext")
		}
		equal(t, "the server's last error", tn.reg.Info().Servers[0].LastError, "")
	})

	t.Run("a callback that fails costs only its own key", func(t *testing.T) {
		tn := newTenant(t, srv)
		tn.TLS = ca.ClientConfig()
		tn.TLS.VerifyConnection = func(tls.ConnectionState) error { return &net.OpError{Op: "dial", Err: errors.New("no vault")} }
		src := tn.source(t)
		server.Eventually(t, "three dials have failed", func() bool {
			wantError(t, request(t.Context(), exclusive, src), "no vault")
			return stats(tn.reg).DialErrors >= 3
		})
		equal(t, "the server's last error", tn.reg.Info().Servers[0].LastError, "")
	})

	t.Run("client certificates are read at each dial", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "client.pem")
		install := func(cert *cert.Cert) {
			pem, err := os.ReadFile(cert.BothFile)
			must.OK(t, errors.Join(err, os.WriteFile(file, pem, 0o600)))
		}
		tn := newTenant(t, srv)
		tn.URI = srv.URI("", "", "") + "?authMechanism=MONGODB-X509&tlsCertificateKeyFile=" + url.QueryEscape(file) + withCA
		install(ca.Client(t, "first"))
		src := tn.source(t)
		for _, name := range []string{"first", "renewed"} {
			must.OK(t, srv.CreateUser(t.Context(), "CN="+name, "", "$external"))
			install(ca.Client(t, name))
			who, err := whoAmI(t.Context(), connect(t, src))
			must.OK(t, err)
			equal(t, "user", who, "CN="+name+"@$external")
		}
		equal(t, "pools", len(tn.reg.Info().Pools), 1)
	})

	t.Run("a held client presents the renewed certificate", func(t *testing.T) {
		cert := ca.Client(t, "app")
		tn := newTenant(t, srv)
		tn.URI += "&tlsCertificateKeyFile=" + url.QueryEscape(cert.BothFile) + withCA
		held := share(t, tn.source(t))
		pem, err := os.ReadFile(ca.Client(t, tn.name).BothFile)
		must.OK(t, errors.Join(err, os.WriteFile(cert.BothFile, pem, 0o600)))
		tn.openSockets(t, held, 3)
		server.Eventually(t, "the server logs the new subject", func() bool { return strings.Contains(srv.Log(), "CN="+tn.name) })
	})
}
