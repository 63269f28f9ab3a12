package uri

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/keyhash"
)

// kind says how the spellings of an option's value fold into one.
type kind int

const (
	text kind = iota
	boolean
	number
	lowerCase
	upperCase
	domain
)

// kinds has the options that pconn knows, by canonical name. Any other is passed on as
// text if the driver knows it. Otherwise it is dropped, and splits no pool.
var kinds = map[string]kind{
	"appname": text, "authmechanism": upperCase, "authmechanismproperties": text, "authsource": text,
	"compressors": lowerCase, "connecttimeoutms": number, "directconnection": boolean,
	"enableoverloadretargeting": boolean, "heartbeatfrequencyms": number, "journal": boolean,
	"loadbalanced": boolean, "localthresholdms": number, "maxadaptiveretries": number, "maxconnecting": number,
	"maxidletimems": number, "maxpoolsize": number, "maxstalenessseconds": number, "minpoolsize": number,
	"persist": text, "readconcernlevel": text, "readpreference": lowerCase, "readpreferencetags": text,
	"replicaset": text, "retryreads": boolean, "retrywrites": boolean, "servermonitoringmode": lowerCase,
	"serverselectiontimeoutms": number, "srvmaxhosts": number, "srvservicename": text, "srvallowedhostssuffix": domain,
	"timeoutms": number, "w": text, "waitqueuetimeoutms": number, "zlibcompressionlevel": number, "zstdcompressionlevel": number,

	"tls": boolean, "tlscafile": text, "tlscertificatefile": text, "tlscertificatekeyfile": text,
	"tlscertificatekeyfilepassword": text, "tlsdisablecertificaterevocationcheck": boolean,
	"tlsdisableocspendpointcheck": boolean, "tlsinsecure": boolean, "tlsprivatekeyfile": text,
	"tlsallowinvalidhostnames": boolean,
}

var aliases = map[string]string{
	"heartbeatintervalms": "heartbeatfrequencyms", "maxstaleness": "maxstalenessseconds",
	"ssl": "tls", "sslcertificateauthorityfile": "tlscafile", "sslclientcertificatekeyfile": "tlscertificatekeyfile",
	"sslclientcertificatekeypassword": "tlscertificatekeyfilepassword", "sslinsecure": "tlsinsecure",
	"ssl_ca_certs": "tlscafile", "sslca": "tlscafile", "sslinvalidhostnameallowed": "tlsallowinvalidhostnames",
	// The name in a certificate that anybody could have made proves nothing, so this skips both checks.
	"tlsallowinvalidcertificates": "tlsinsecure",
}

// ignoredTimeouts spells the timeouts that other drivers have and this one has not.
var ignoredTimeouts = map[string]string{
	"maxtimems": "maxTimeMS", "sockettimeoutms": "socketTimeoutMS", "wtimeout": "wtimeout", "wtimeoutms": "wtimeoutMS",
}

// defaults are the values that mean the same as leaving the option out.
var defaults = map[string]string{
	"authmechanism": "DEFAULT", "directconnection": "false", "retryreads": "true",
	"retrywrites": "true", "srvmaxhosts": "0", "srvservicename": "mongodb", "tls": "false", "tlsinsecure": "false",
	"tlsallowinvalidhostnames": "false",
}

// notCheckedAlone are the options for which the driver would miss the rest of the string, or open a file.
var notCheckedAlone = slices.Concat([]string{"authmechanism", "authsource"}, srvOptions, trustOptions, certificateOptions)

var connectModes = map[string]string{"direct": "true", "automatic": "false"}

var booleans = map[string]string{
	"true": "true", "1": "true", "yes": "true", "on": "true",
	"false": "false", "0": "false", "no": "false", "off": "false",
}

// hiddenOption finds, inside a value, an option that a wrong separator put there.
var hiddenOption = regexp.MustCompile(`(?i)\?\w+=|(^|[^a-z0-9]|%[0-9a-f]{2})(tls|ssl)[\w-]*\s*=[^=]`)

func pairs(query string) iter.Seq[string] {
	return strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' })
}

func (u *URI) setOptions(query string) error {
	for pair := range pairs(strings.ReplaceAll(query, "&amp;", "&")) {
		if err := u.addOption(pair); err != nil {
			return err
		}
	}
	if err := u.settleTLS(); err != nil {
		return err
	}
	for name, value := range defaults {
		// SRV turns TLS on, so there "false" has to be said.
		overridesSRV := u.SRV && name == "tls"
		if u.option(name) == value && !overridesSRV {
			delete(u.options, name)
		}
	}
	for _, name := range []string{"appname", "authmechanism", "readconcernlevel", "readpreference", "replicaset", "w"} {
		// Empty, they mean nothing, except that an empty replicaSet overrides a TXT record's.
		overridesTXT := u.SRV && name == "replicaset"
		if u.option(name) == "" && !overridesTXT {
			delete(u.options, name)
		}
	}
	choosesAmongMembers := u.has("readpreferencetags") || u.has("maxstalenessseconds")
	if u.option("readpreference") == "primary" && !choosesAmongMembers {
		delete(u.options, "readpreference")
	}
	if err := u.checkSRVOptions(); err != nil {
		return err
	}
	return u.takePoolOptions()
}

func (u *URI) addOption(pair string) error {
	rawName, rawValue, found := strings.Cut(pair, "=")
	name, nameErr := url.QueryUnescape(rawName)
	value, valueErr := url.QueryUnescape(rawValue)
	name = strings.ToLower(strings.TrimSpace(name))
	if canonical, ok := aliases[name]; ok {
		name = canonical
	}
	if name == "connect" { // The old way to say it.
		name, value = "directconnection", connectModes[strings.ToLower(value)]
	}
	kind, listed := kinds[name]
	lacksValue := !found && !connstr.IsPoolOption(name) // The pool's reader has a better error for its own.
	switch {
	case !listed && strings.Contains(pair, "@"):
		return errAmbiguous
	case nameErr != nil || valueErr != nil:
		return errors.New("pconn: an option has a bare '%'; write it as %25")
	case lacksValue || name == "":
		return errors.New("pconn: an option lacks its name or its '='; write name=value, with '&' between options")
	case hiddenOption.MatchString(rawValue) || strings.Contains(rawName, "?"):
		return errors.New("pconn: an option is hidden behind a stray separator; put '?' before the first option and '&' between the others, " +
			"and write an '=' inside a value as %3D")
	case connstr.IsPoolOption(name):
		return connstr.ReadPoolOption(&u.Pool, name, value)
	case listed || driverKnows(name, value):
		return u.keep(name, kind, value)
	case strings.Contains(name, "tls") || strings.Contains(name, "ssl"):
		return errors.New("pconn: a TLS option is unknown, and would be ignored; use tls, tlsCAFile, tlsCertificateKeyFile, " +
			"tlsCertificateKeyFilePassword, tlsAllowInvalidHostnames or tlsAllowInvalidCertificates, or set Config.TLS")
	}
	u.noteIgnored(name, value)
	return nil
}

func (u *URI) keep(name string, kind kind, value string) error {
	value, err := kind.fold(name, value)
	isTLS := strings.HasPrefix(name, "tls")
	mustAgree := isTLS || name == "directconnection"
	conflicts := u.has(name) && u.option(name) != value
	switch {
	case err != nil:
		return err
	case isTLS && value == "":
		return fmt.Errorf("pconn: %s is empty; give it a value or remove it", describe(name))
	case mustAgree && conflicts:
		return fmt.Errorf("pconn: %s is given twice, in conflict, perhaps under two names; remove one", describe(name))
	case name == "readpreferencetags": // The only option that is a list of its occurrences.
		u.options[name] = append(u.options[name], keyhash.NewSecret(value))
	default:
		u.set(name, value)
	}
	return nil
}

// fold returns the one spelling of a value that the driver accepts.
func (k kind) fold(name, value string) (string, error) {
	switch word := strings.TrimSpace(value); k {
	case boolean:
		if value = booleans[strings.ToLower(word)]; value == "" {
			return "", fmt.Errorf("pconn: the option %s is neither true nor false; write one of them", name)
		}
	case number:
		n, err := strconv.ParseInt(word, 10, 32)
		if err != nil {
			return "", fmt.Errorf("pconn: the option %s is not a number below 2147483648; write digits only", name)
		}
		value = strconv.FormatInt(n, 10)
	case lowerCase:
		value = strings.ToLower(word)
	case upperCase:
		value = strings.ToUpper(word)
	case domain:
		value = strings.Trim(strings.ToLower(word), ".")
	case text:
	}
	if !slices.Contains(notCheckedAlone, name) && driverRefuses(name, value) {
		return "", fmt.Errorf("pconn: %s has a value that the driver refuses; see MongoDB's list of connection string options", describe(name))
	}
	return value, nil
}

// describe names an option for an error. One that is not in the table may be the tail of a password.
func describe(name string) string {
	if _, listed := kinds[name]; listed {
		return "the option " + name
	}
	return "an option"
}

// noteIgnored records a dropped option that promised a timeout.
func (u *URI) noteIgnored(name, value string) {
	isTimeout := strings.Contains(name, "timeout") || name == "maxtimems"
	isOff := strings.Trim(value, " 0") == ""
	if !isTimeout || isOff {
		return
	}
	spelling := cmp.Or(ignoredTimeouts[name], "one whose name has 'timeout' in it")
	if !slices.Contains(u.IgnoredTimeouts, spelling) {
		u.IgnoredTimeouts = append(u.IgnoredTimeouts, spelling)
	}
}

func (u *URI) has(name string) bool { return u.options[name] != nil }

// without returns a copy of the options that lacks some.
func (u *URI) without(names ...string) map[string][]keyhash.Secret {
	options := maps.Clone(u.options)
	for _, name := range names {
		delete(options, name)
	}
	return options
}

func (u *URI) option(name string) string {
	if values := u.options[name]; len(values) > 0 {
		return values[0].Reveal()
	}
	return ""
}

func (u *URI) set(name, value string) {
	u.options[name] = []keyhash.Secret{keyhash.NewSecret(value)}
}
