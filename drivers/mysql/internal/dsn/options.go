package dsn

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// maxOptions bounds the driver's parser, which is quadratic in their number.
const maxOptions = 1000

// driverOption is an option that the driver's parser reads itself.
type driverOption struct {
	name    string // in the driver's spelling
	want    string // what a valid value is
	escaped bool   // the driver percent-decodes the value
}

// driverOptions are by folded name.
var driverOptions = func() map[string]driverOption {
	byName := map[string]driverOption{
		"charset":              {"charset", "a list such as utf8mb4,utf8", false},
		"encoding":             {"charset", "a name such as utf8mb4", false},
		"collation":            {"collation", "a name such as utf8mb4_bin", false},
		"connectionattributes": {"connectionAttributes", "a list such as name:value,name:value", true},
		"loc":                  {"loc", "a time zone that this machine knows, such as Local or Europe%2FBerlin", true},
		"maxallowedpacket":     {"maxAllowedPacket", "a number of bytes", false},
		"serverpubkey":         {"serverPubKey", "a name given to the driver's RegisterServerPubKey", true},
	}
	for name := range strings.FieldsSeq(`allowAllFiles allowCleartextPasswords allowFallbackToPlaintext
		allowNativePasswords allowOldPasswords checkConnLiveness clientFoundRows columnsWithAlias compress
		interpolateParams multiStatements parseTime rejectReadOnly tinyInt1IsBool`) {
		byName[connstr.Fold(name)] = driverOption{name, "true or false", false}
	}
	for name := range strings.FieldsSeq("timeout readTimeout writeTimeout timeTruncate") {
		byName[connstr.Fold(name)] = driverOption{name, "a duration with its unit, such as 5s", false}
	}
	return byName
}()

var (
	// hiddenOption matches a second option inside an unquoted value.
	hiddenOption = regexp.MustCompile(`^[^'"]*[?;]\s*[\w-]+=`)
	variableName = regexp.MustCompile("^[\\w@.$ `]+$")
	// secretName matches what must not reach the server as a variable: its errors
	// quote the value, and SET password would change the account's.
	secretName = regexp.MustCompile(`^[^@]*(?:password|passwd|pwd|passphrase|token|secret)$`)
	// lostPlus matches a decoded time zone offset whose '+' became a space.
	lostPlus = regexp.MustCompile(`^['"]? \d\d?:\d\d`)
)

// options are what a string's query asks for.
type options struct {
	driver     map[string]string // by the driver's name, encoded for its parser
	translated map[string]string // likewise, from other drivers' options
	variables  []string          // name=value, encoded likewise; their order matters
	asTyped    VariableNames
	tls        tlsOptions
	pool       pool.Options
	Behaviour
}

// readOptions reads p's query. Some options fill in other parts of p.
func readOptions(p *parts) (*options, error) {
	if strings.Count(p.query, "&") >= maxOptions {
		return nil, fmt.Errorf("pconn: the connection string has more than %d options; remove some", maxOptions)
	}
	o := &options{driver: make(map[string]string), translated: make(map[string]string)}
	for i, option := range strings.Split(p.query, "&") {
		if err := o.read(p, option); err != nil {
			// Even a name may be a piece of a password, so errors count instead.
			return nil, fmt.Errorf("%w (option %d of the connection string)", err, i+1)
		}
	}
	maps.Copy(o.translated, o.driver)
	o.driver = o.translated
	return o, o.settleTLS()
}

func (o *options) read(p *parts, option string) error {
	rawName, raw, hasValue := strings.Cut(option, "=")
	name, nameErr := url.PathUnescape(rawName)
	value, valueErr := url.PathUnescape(raw)
	asTyped := strings.TrimSpace(name)
	name = strings.ToLower(asTyped)
	foreign, isForeign := findForeign(name)
	switch {
	case !hasValue && !aboutTLS.MatchString(rawName) && !connstr.IsPoolOption(name):
		return nil // as the driver does
	case nameErr != nil || valueErr != nil:
		return errors.New("pconn: an option has a bare '%'; write %25")
	case foreign.name == "sessionVariables": // Its list may have semicolons.
		return o.readForeign(foreign, value)
	case hiddenOption.MatchString(raw) || hiddenTLS.MatchString(value) || strings.ContainsAny(name, "?;"):
		return errors.New("pconn: an option hides behind a stray separator; write one '?', then '&' between options")
	case isForeign:
		return o.readForeign(foreign, value)
	case connstr.IsPoolOption(name):
		return connstr.ReadPoolOption(&o.pool, name, value)
	case aboutTLS.MatchString(name):
		return o.tls.read(connstr.Fold(name), value, raw)
	}
	if opt, ok := driverOptions[connstr.Fold(name)]; ok {
		return o.readDriverOption(opt, value, raw)
	}
	switch connstr.Fold(name) {
	case "persist":
		o.pool.PersistID = value
	case "connectionlimit", "pool":
		n, err := strconv.Atoi(value)
		if err != nil || n < 1 {
			return errors.New("pconn: connection_limit must be a number above 0")
		}
		o.pool.MaxOpen = n
	case "socket", "unixsocket", "socketpath":
		return p.useSocket(value)
	case "user", "username":
		return setCredential(&p.user, value, raw)
	case "password":
		return setCredential(&p.password, value, raw)
	case "reuse":
		return o.readReuse(value)
	case "target", "targetsessionattrs":
		return o.readTarget(value)
	case "maxlag":
		lag, err := connstr.ReadTimeout(value)
		o.MaxLag = lag
		return named("maxLag", err)
	case "watchuser":
		return setCredential(&o.WatchUser, value, raw)
	case "watchpassword":
		password := o.WatchPassword.Reveal()
		err := setCredential(&password, value, raw)
		o.WatchPassword = keyhash.NewSecret(password)
		return err
	case "kill":
		kill, err := parseBool(value)
		o.NoKill = !kill
		return named("kill", err)
	case "cleanroutines":
		clean, err := parseBool(value)
		o.CleanRoutines = clean
		return named("cleanRoutines", err)
	case "strict":
		return errors.New("pconn: the driver has no option strict; drop it, or set sql_mode")
	case "host", "port", "database", "dbname":
		return errors.New("pconn: the host, port and database cannot be options; " + acceptedForms)
	default:
		if isNewDriverOption(rawName, reescape(raw)) {
			o.driver[rawName] = reescape(raw)
			return nil
		}
		o.asTyped = append(o.asTyped, asTyped)
		return o.readVariable(name, raw)
	}
	return nil
}

// named completes an error that says what an option must be.
func named(option string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pconn: %s %w", option, err)
}

func (o *options) readReuse(value string) error {
	switch strings.TrimSuffix(strings.ToLower(strings.TrimSpace(value)), "s") {
	case "database":
		o.Reuse = ReuseDatabases
	case "account":
		o.Reuse = ReuseAccounts
	case "none", "false", "off":
		o.Reuse = ReuseNone
	default:
		return errors.New("pconn: reuse must be databases, accounts or none")
	}
	return nil
}

var plainName = regexp.MustCompile(`^\w+$`)

// isNewDriverOption tells whether the driver, in a version newer than driverOptions,
// reads the option itself.
func isNewDriverOption(name, value string) bool {
	if !plainName.MatchString(name) {
		return false
	}
	cfg, err := mysql.ParseDSN("/?" + name + "=" + value)
	return err == nil && len(cfg.Params) == 0
}

func (o *options) readDriverOption(opt driverOption, value, raw string) error {
	switch {
	case opt.name == "loc":
		value = url.QueryEscape(value) // keeps the sign of Etc/GMT+5
	case opt.escaped:
		value = reescape(raw)
	case opt.name == "charset" || opt.name == "collation":
		value = strings.ToLower(value)
	}
	if strings.ContainsAny(value, "&/") || !driverAccepts(opt.name, value) {
		return errors.New("pconn: " + opt.name + " must be " + opt.want)
	}
	o.driver[opt.name] = value
	return nil
}

func driverAccepts(name, value string) bool {
	_, err := mysql.ParseDSN("/?" + name + "=" + value)
	return err == nil
}

// reescape returns a validly escaped value that means the same to the driver,
// '+' as a space included, and without the bare '/' that would mislead its parser.
func reescape(raw string) string { return strings.ReplaceAll(raw, "/", "%2F") }

// readVariable takes an option that is no other for a session variable, as the driver does.
func (o *options) readVariable(name, raw string) error {
	value, _ := url.QueryUnescape(raw) // read has checked the escapes
	switch {
	case secretName.MatchString(name):
		return errors.New("pconn: an option holds a secret, which would be sent as a session variable; use Config.Password or Config.Credentials")
	case !variableName.MatchString(name):
		return errors.New("pconn: an option is neither the driver's nor a session variable; check its name, or drop it")
	case strings.Contains(raw, "+") && lostPlus.MatchString(value):
		return errors.New("pconn: a '+' in a time zone offset is read as a space; write %2B")
	}
	o.variables = append(o.variables, name+"="+reescape(raw))
	return nil
}

func setCredential(field *string, value, raw string) error {
	if *field != "" && *field != value {
		return errors.New("pconn: the connection string gives two users or two passwords; drop one")
	}
	if strings.Contains(raw, "+") {
		return errors.New("pconn: a '+' in the option user or password may mean a space; write %2B or %20")
	}
	*field = value
	return nil
}

// forDriver returns the name=value pairs for the driver's parser.
func (o *options) forDriver() []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(o.driver)) {
		pairs = append(pairs, name+"="+o.driver[name])
	}
	return append(pairs, o.variables...)
}

// loginOptions are the driver's options that each login applies anew, or that never reach the server.
var loginOptions = strings.Fields(`charset collation connectionAttributes loc maxAllowedPacket checkConnLiveness
	columnsWithAlias interpolateParams parseTime rejectReadOnly tinyInt1IsBool timeout readTimeout writeTimeout timeTruncate`)

// ofSocket returns the driver's other options, those of a newer driver too, in one spelling.
func (o *options) ofSocket() (string, error) {
	rest := options{driver: maps.Clone(o.driver)}
	for _, name := range loginOptions {
		delete(rest.driver, name)
	}
	cfg, err := mysql.ParseDSN("tcp(" + unnamedHost + ")/?" + strings.Join(rest.forDriver(), "&"))
	if err != nil {
		return "", errors.New("pconn: the driver refuses this combination of options; remove some")
	}
	return cfg.FormatDSN(), nil
}

// variableOrder returns the variables' names. One that is given twice has its last place.
func (o *options) variableOrder() []string {
	var names []string
	for _, variable := range o.variables {
		name, _, _ := strings.Cut(variable, "=")
		names = append(slices.DeleteFunc(names, func(earlier string) bool { return earlier == name }), name)
	}
	return names
}
