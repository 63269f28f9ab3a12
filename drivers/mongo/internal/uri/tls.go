package uri

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"strings"

	"github.com/pconn/pconn/internal/tlsfile"
	"github.com/pconn/pconn/keyhash"
)

var (
	// trustOptions are applied by [URI.SetTrust]. The driver would parse the file of the
	// first for each client, and does not know the second.
	trustOptions       = []string{"tlscafile", "tlsallowinvalidhostnames"}
	certificateOptions = []string{"tlscertificatefile", "tlscertificatekeyfile", "tlsprivatekeyfile"}
)

// settleTLS turns TLS on wherever an option speaks of it. The driver lets the last
// option win, and connects in plaintext with tlsInsecure alone.
func (u *URI) settleTLS() error {
	off := u.option("tls") == "false"
	on := u.SRV
	for name := range u.options {
		if !strings.HasPrefix(name, "tls") || name == "tls" {
			continue
		}
		if off && u.option(name) != "false" {
			return fmt.Errorf("pconn: %s is in conflict with tls=false; remove one", describe(name))
		}
		if off {
			delete(u.options, name)
		}
		on = true
	}
	if on && !off {
		u.set("tls", "true")
	}
	if u.option("tlsinsecure") == "true" {
		delete(u.options, "tlsallowinvalidhostnames")
	}
	return nil
}

// SetTrust completes the configuration that the driver made of [URI.Standard] with the
// string's authorities, as their file has them now, and its rule for host names.
func (u *URI) SetTrust(config *tls.Config) (err error) {
	if path := u.option("tlscafile"); path != "" {
		config.RootCAs, err = tlsfile.Roots(tlsfile.File{Option: "tlsCAFile (the TLS CA file)", Path: path})
	}
	if u.has("tlsallowinvalidhostnames") {
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(s tls.ConnectionState) error { return verifyChain(s.PeerCertificates, config.RootCAs) }
	}
	return err
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	intermediates := x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(cert)
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates}); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// TLSOptions returns the part of [URI.Identity] that is about TLS.
func (u *URI) TLSOptions() keyhash.Secret {
	query := url.Values{}
	for name, values := range u.options {
		if strings.HasPrefix(name, "tls") {
			query[name] = reveal(values)
		}
	}
	return keyhash.NewSecret(query.Encode())
}

// CustomizesTLS reports whether the string says more about TLS than on or off.
func (u *URI) CustomizesTLS() bool {
	for name := range u.options {
		isDetail := strings.HasPrefix(name, "tls") && name != "tls"
		if isDetail && !strings.HasPrefix(name, "tlsdisable") {
			return true
		}
	}
	return false
}
