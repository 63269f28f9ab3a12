// Package uri reads MongoDB connection strings as people paste them, and
// writes the one standard form that the official driver is given.
//
// Any part of a mistyped string may be a password, so no error quotes its input.
package uri

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// URI is the meaning of a connection string.
type URI struct {
	// Hosts are canonical and sorted. With SRV there is one: the name to look up.
	Hosts []string
	SRV   bool

	User     string
	Password keyhash.Secret
	Database string

	// Pool has the string's settings for the pool, which never reach the driver.
	Pool pool.Options
	// IgnoredTimeouts names the options that promise a timeout and have no effect.
	IgnoredTimeouts []string

	// options are for the driver, by canonical name. Any value may be a secret.
	options map[string][]keyhash.Secret
}

// Login replaces the user or the password of a string, where it is not empty.
type Login struct {
	User, Password string
	// HasDatabase says that the caller names a database, so the string's may be a placeholder.
	HasDatabase bool
}

var (
	errScheme    = errors.New("pconn: the connection string is not for MongoDB; write mongodb://user:password@host:27017/database")
	errAmbiguous = errors.New("pconn: cannot tell where the password ends; percent-encode each of @ : / ? % in the user, " +
		"password and options, or use Config.User and Config.Password")

	foreignScheme       = regexp.MustCompile(`^[^@?]*://|^(?i:mongodb(\+srv)?)(:/|:?//)`)
	placeholder         = regexp.MustCompile(`^<(?i:[a-z_ -]*(pass|pwd|user|secret|key)[a-z_ -]*)>$`)
	databasePlaceholder = regexp.MustCompile(`^(<[^<>]*>|\$\{.*\})$`)
	beforeOption        = regexp.MustCompile(`^([^?]*)\?\w+=`)
)

// externalMechanisms have no other authSource than $external.
var externalMechanisms = []string{"GSSAPI", "MONGODB-AWS", "MONGODB-OIDC", "MONGODB-X509"}

// Parse reads a connection string. It opens no file and looks up no name.
func Parse(s string, login Login) (*URI, error) {
	s, err := connstr.Clean(s)
	if err != nil {
		return nil, err
	}
	u := &URI{options: map[string][]keyhash.Secret{}}
	hasScheme := strings.Contains(s, "://")
	if s, err = u.cutScheme(s); err != nil {
		return nil, err
	}
	if s, err = u.cutLogin(s, login); err != nil {
		return nil, err
	}
	if s, err = u.cutHosts(s); err != nil {
		return nil, err
	}
	path, query, _ := strings.Cut(s, "?")
	if err := u.setDatabase(path, login); err != nil {
		return nil, err
	}
	if !hasScheme && strings.ContainsAny(u.Database, ".:,") { // The tools' --host rs0/a:27017,b:27017.
		return nil, errors.New("pconn: the database name reads like hosts; write mongodb://host1,host2/database?replicaSet=name")
	}
	if err := u.setOptions(query); err != nil {
		return nil, err
	}
	if u.User != "" && !isDatabaseName(u.option("authsource")) {
		return nil, errors.New("pconn: authSource has a slash, quote, space or line break; give it only a database's name")
	}
	if err := u.checkWithDriver(); err != nil {
		return nil, err
	}
	return u, nil
}

func (u *URI) cutScheme(s string) (string, error) {
	scheme, rest, found := strings.Cut(s, "://")
	u.SRV = found && strings.EqualFold(scheme, "mongodb+srv")
	isStandard := found && strings.EqualFold(scheme, "mongodb")
	if isStandard || u.SRV {
		return rest, nil
	}
	if foreignScheme.MatchString(s) {
		return "", errScheme
	}
	return s, nil
}

// cutLogin splits at the first '@', as the driver does, and refuses a string
// that could also be split elsewhere.
func (u *URI) cutLogin(s string, login Login) (rest string, err error) {
	info, rest, found := strings.Cut(s, "@")
	if !found {
		info, rest = "", s
	}
	user, password, _ := strings.Cut(info, ":")
	address, _, _ := strings.Cut(rest, "?")
	loginIsUnescaped := strings.Contains(info, "/") || strings.Contains(password, ":")
	// A second '@' is harmless only in an option, and only if a '/' has clearly ended the hosts.
	secondAtIsHarmless := !strings.Contains(address, "@") && strings.Contains(address, "/")
	couldSplitLater := strings.Contains(rest, "@") && !secondAtIsHarmless
	if loginIsUnescaped || couldSplitLater || readsAsHostsAndOptions(info) {
		return "", errAmbiguous
	}
	if u.User, err = credential(user, login.User); err != nil {
		return "", err
	}
	if password, err = credential(password, login.Password); err != nil {
		return "", err
	}
	if wantsLogin := found || password != ""; wantsLogin && u.User == "" {
		return "", errors.New("pconn: the user is empty; write user:password@host, or set Config.User")
	}
	u.Password = keyhash.NewSecret(password)
	return rest, nil
}

// readsAsHostsAndOptions recognizes the front of host:27017?appName=a@b.
func readsAsHostsAndOptions(info string) bool {
	match := beforeOption.FindStringSubmatch(info)
	if match == nil {
		return false
	}
	_, err := new(URI).cutHosts(match[1])
	return err == nil
}

func credential(written, override string) (string, error) {
	if override != "" {
		return override, nil
	}
	if placeholder.MatchString(written) {
		return "", errors.New("pconn: the user or password is a placeholder in angle brackets; replace it, or set Config.User and Config.Password")
	}
	decoded, err := url.PathUnescape(written)
	if err != nil {
		return "", errors.New("pconn: the user or password has a bare '%'; percent-encode it as %25, or use Config.User and Config.Password")
	}
	return decoded, nil
}

func (u *URI) setDatabase(path string, login Login) (err error) {
	if strings.Contains(path, "=") {
		return errors.New("pconn: the database name holds an option; put '?' before the first option and '&' between the others")
	}
	path = strings.TrimSuffix(strings.TrimPrefix(path, "/"), "/")
	if databasePlaceholder.MatchString(path) {
		if login.HasDatabase {
			return nil
		}
		return errors.New("pconn: the database name is a placeholder; replace or remove it, or set Config.Database")
	}
	u.Database, err = url.QueryUnescape(path)
	if err != nil || !isDatabaseName(u.Database) {
		return errors.New("pconn: the database name has a slash, quote, space, line break or bare '%'; write host:27017/database?option=value")
	}
	return nil
}

func isDatabaseName(s string) bool {
	return !strings.ContainsAny(s, `/\" `) && !strings.ContainsFunc(s, unicode.IsControl)
}

// Standard returns the string for the driver, which [URI.SetTrust] completes. With SRV,
// the name stands in for the hosts, which is enough to validate it; [URI.Resolve] gives
// the one to dial.
func (u *URI) Standard() string {
	return u.format(u.Hosts, u.options)
}

func (u *URI) format(hosts []string, options map[string][]keyhash.Secret) string {
	s := "mongodb://"
	if password := u.Password.Reveal(); password != "" {
		s += url.UserPassword(u.User, password).String() + "@"
	} else if u.User != "" {
		s += url.User(u.User).String() + "@"
	}
	escaped := make([]string, len(hosts))
	for i, host := range hosts {
		escaped[i] = url.QueryEscape(host)
	}
	query := url.Values{}
	for name, values := range options {
		if !slices.Contains(srvOptions, name) && !slices.Contains(trustOptions, name) {
			query[name] = reveal(values)
		}
	}
	return s + strings.Join(escaped, ",") + "/" + url.QueryEscape(u.Database) + "?" + query.Encode()
}

// Identity returns what shapes a connection besides hosts, user and password.
// Spellings of one meaning give the same text.
func (u *URI) Identity() string {
	query := url.Values{}
	for name, values := range u.options {
		query[name] = reveal(values)
	}
	if u.SRV {
		query.Set("srv", "true")
	}
	// The string's database is where the user is defined by default, so it still
	// counts when another one is used for queries.
	mechanism := u.option("authmechanism")
	usesSCRAM := mechanism == "" || strings.HasPrefix(mechanism, "SCRAM")
	switch {
	case query.Has("authsource"), u.User == "":
	case usesSCRAM && !u.SRV:
		query.Set("authsource", cmp.Or(u.Database, "admin"))
	case slices.Contains(externalMechanisms, mechanism):
	default:
		query.Set("path", u.Database)
	}
	return query.Encode()
}

func reveal(secrets []keyhash.Secret) []string {
	values := make([]string, len(secrets))
	for i, secret := range secrets {
		values[i] = secret.Reveal()
	}
	return values
}
