// Package connstr holds what the parsers of connection strings share.
//
// Any part of a mistyped string may be a password, so no error quotes its input.
package connstr

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode"
)

// MaxLen is the length of the longest connection string, in bytes.
const MaxLen = 64 << 10

// quotes are the pairs that shells, .env files, chat programs and word
// processors leave around a pasted string.
var quotes = [][2]string{{`"`, `"`}, {`'`, `'`}, {"`", "`"}, {"“", "”"}, {"‘", "’"}}

// Clean drops a byte order mark, outer white space and one pair of outer quotes.
// It refuses a string that is empty or longer than MaxLen.
func Clean(s string) (string, error) {
	if len(s) > MaxLen {
		return "", errors.New("pconn: the connection string is longer than 64 KiB; pass the string alone, and certificates as files")
	}
	s = trim(s)
	for _, pair := range quotes {
		rest, opened := strings.CutPrefix(s, pair[0])
		if inside, closed := strings.CutSuffix(rest, pair[1]); opened && closed {
			s = trim(inside)
			break
		}
	}
	if s == "" {
		return "", errors.New("pconn: the connection string is empty; check the variable or file that it comes from")
	}
	return s, nil
}

func trim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return r == '\uFEFF' || unicode.IsSpace(r) })
}

// HostPort returns the one spelling of a TCP address: the host in lower case, an
// IPv6 address in its shortest form and in brackets, and always a port.
// It looks nothing up.
func HostPort(s string, defaultPort int) (string, error) {
	s = strings.TrimSpace(s)
	switch {
	case strings.ContainsAny(s, "${}<>"):
		return "", errors.New("pconn: the host or port is a placeholder; expand or replace it before passing the connection string")
	case strings.Contains(s, ","):
		return "", errors.New("pconn: the address lists several hosts; name one")
	case strings.ContainsAny(s, `/\`):
		return "", errors.New("pconn: the address is a path or URL; write host:port")
	}
	host, port, err := splitHostPort(s)
	if err != nil {
		return "", err
	}
	if port == "" {
		return net.JoinHostPort(host, strconv.Itoa(defaultPort)), nil
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || n == 0 {
		return "", errors.New("pconn: the port is not a number from 1 to 65535; write host:port")
	}
	return net.JoinHostPort(host, strconv.FormatUint(n, 10)), nil
}

// splitHostPort returns the canonical host, and the port as written or "".
func splitHostPort(s string) (host, port string, err error) {
	if !strings.HasPrefix(s, "[") && strings.Count(s, ":") < 2 {
		host, port, _ = strings.Cut(s, ":")
		if host == "" {
			return "", "", errors.New("pconn: the host is empty; write host:port")
		}
		if strings.ContainsFunc(host, notInName) || strings.HasPrefix(host, ".") || strings.Contains(host, "..") {
			return "", "", errors.New("pconn: the host is not a name or an IP address; a name has only ASCII letters, digits, '-', '_' and single dots")
		}
		return strings.ToLower(host), port, nil
	}
	if host, port, err = net.SplitHostPort(s); err != nil {
		host, port = s, ""
		if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
			host = s[1 : len(s)-1]
		}
	}
	ip, err := netip.ParseAddr(host)
	if err != nil || strings.ContainsFunc(ip.Zone(), notInName) {
		return "", "", errors.New("pconn: the address is malformed; write host:port, or [::1]:port for IPv6")
	}
	return ip.String(), port, nil
}

func notInName(r rune) bool {
	letterOrDigit := r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r))
	return !letterOrDigit && r != '-' && r != '_' && r != '.'
}

var lastUnique atomic.Uint64

// Unique returns a token that no other call in this process returns. In a key's
// options it gives a source a pool of its own.
func Unique() string {
	return "unique=" + strconv.FormatUint(lastUnique.Add(1), 10)
}
