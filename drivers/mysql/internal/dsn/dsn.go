// Package dsn reads MySQL connection strings: the driver's own DSNs, URLs,
// and the options that other languages' drivers have made common.
//
// Any part of a mistyped string may be a password, so no error quotes its input.
// The errors of the driver's parser and of net/url do, and are never passed on.
package dsn

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/drivers/mysql/internal/shim"
	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// unnamedHost stands in for the address while the driver parses the options.
const unnamedHost = "unnamed.invalid"

// unsafeCharset matches those in which an escaping backslash can become part of a
// character. Older drivers check only the collation.
var unsafeCharset = regexp.MustCompile(`big5|cp932|gbk|gb18030|sjis`)

// Behaviour holds the options that are for pconn's own MySQL driver. They are not in
// [DSN.Options].
type Behaviour struct {
	Reuse         Reuse
	NoKill        bool // kill=false
	CleanRoutines bool // cleanRoutines=true
	Target        roles.Target
	MaxLag        time.Duration
	WatchUser     string
	WatchPassword keyhash.Secret
}

// Reuse is a value of the option reuse.
type Reuse int

// These have the values of the public constants. Zero means that the string does not say.
const (
	ReuseNone Reuse = iota + 1
	ReuseDatabases
	ReuseAccounts
)

// DSN is the meaning of a connection string.
type DSN struct {
	// Config has a canonical Net and Addr, and holds the password in the clear.
	// Its TLS lacks what the string's files hold; dial with [DSN.TLS].
	Config *mysql.Config
	// Pool holds the options for the pool: pool_*, persist and connection_limit.
	Pool pool.Options
	Behaviour
	// Options encodes all that shapes a connection, the network included, except
	// for a TCP address, user, password and database.
	Options keyhash.Secret
	// Socket is the part of Options that a new login on the same socket cannot change.
	Socket keyhash.Secret
	// Compress tells whether the string asks for compression.
	Compress bool
	// Variables are the options that were taken for session variables.
	Variables VariableNames

	variables    []string // the names of Config.Params, in the order written
	tlsFiles     tlsFiles
	tlsMode      tlsMode
	verifiesHost bool // the name that TLS expects is that of the address
}

// Parse reads a connection string. It reads the TLS files that the string names,
// so that a wrong path shows early, and touches no network.
func Parse(s string) (*DSN, error) { return parse(s, "tcp") }

// ParseLocal is Parse, but takes a string that has no address for the default socket.
func ParseLocal(s string) (*DSN, error) { return parse(s, "unix") }

func parse(s, defaultNetwork string) (*DSN, error) {
	s, err := connstr.Clean(s)
	if err != nil {
		return nil, err
	}
	p, err := split(s)
	if err != nil {
		return nil, err
	}
	o, err := readOptions(&p)
	if err != nil {
		return nil, err
	}
	d := &DSN{
		Behaviour: o.Behaviour,
		Pool:      o.pool,
		tlsFiles:  o.tls.files,
		tlsMode:   o.tls.mode,
	}
	if p.network == "" && p.addr == "" {
		p.network = defaultNetwork
	}
	if err := p.settleAddress(); err != nil {
		return nil, err
	}

	// The driver parses only the options, so that FormatDSN gives them back in one
	// spelling, and nothing else has to survive its grammar.
	cfg, err := mysql.ParseDSN("tcp(" + unnamedHost + ")/?" + strings.Join(o.forDriver(), "&"))
	if err != nil || cfg.InterpolateParams && unsafeCharset.MatchString(o.driver["charset"]) {
		// Each option has passed alone, and this is the one rule that spans two.
		return nil, errors.New("pconn: interpolateParams is unsafe with this charset or collation; use utf8mb4, or drop interpolateParams")
	}
	d.variables, d.Variables = o.variableOrder(), o.asTyped
	// A key folds the case of host names, and another network's address may be none.
	route := p.network
	if !isTCP(route) {
		route += "(" + p.addr + ")"
	}
	socket, err := o.ofSocket()
	if err != nil {
		return nil, err
	}
	transport := fmt.Sprintf("%q", []string{route, string(d.tlsMode), d.tlsFiles.ca, d.tlsFiles.cert, d.tlsFiles.key, fmt.Sprint(o.tls.versions)})
	d.Options = keyhash.NewSecret(fmt.Sprintf("%s %q %q", transport, cfg.FormatDSN(), d.variables))
	d.Socket = keyhash.NewSecret(transport + socket)
	d.Compress = strings.Contains(socket, "compress=true")
	cfg.User, cfg.Passwd, cfg.Net, cfg.Addr, cfg.DBName = p.user, p.password, p.network, p.addr, p.database
	d.Config = cfg

	d.verifiesHost = cfg.TLS != nil && cfg.TLS.ServerName == unnamedHost
	cfg.TLS = baseTLS(cfg)
	if v := o.tls.versions; v != (tlsVersions{}) {
		cfg.TLS.MinVersion = max(cfg.TLS.MinVersion, v.min)
		cfg.TLS.MaxVersion = v.max
	}
	if _, err := d.TLS(); err != nil {
		return nil, err
	}
	return d, nil
}

// KeepVariableOrder makes the driver set the string's session variables in the order written.
func (d *DSN) KeepVariableOrder(cfg *mysql.Config) { shim.OrderVariables(cfg, d.variables) }

// VariableNames are the names of options, spelt as they were typed.
type VariableNames []string

// QuotedIn returns the one that a server's message quotes. The server has got it in lower case.
func (names VariableNames) QuotedIn(message string) (name string, found bool) {
	for _, name := range names {
		if strings.Contains(message, "'"+strings.ToLower(name)+"'") {
			return name, true
		}
	}
	return "", false
}
