package wire

import (
	"bytes"
	"crypto/tls"
	"errors"
	"slices"

	"github.com/go-sql-driver/mysql"
)

const (
	pluginCachingSHA2 = "caching_sha2_password"
	pluginSHA256      = "sha256_password"
	pluginCleartext   = "mysql_clear_password"

	scrambleSize = 20
	// maxPackets bounds what a server may send in one login. It needs five.
	maxPackets = 32
)

var (
	// knownPlugins either behave alike with and without TLS, or are answered here.
	knownPlugins = []string{pluginCachingSHA2, pluginSHA256, "mysql_native_password", pluginCleartext}
	// wantsFullLogin is caching_sha2_password's answer when its cache lacks the account.
	wantsFullLogin = []byte{packetMoreData, 4}
)

// login relays one login between the driver and the server. Each side numbers its
// packets by itself, since neither sees all of the other's.
type login struct {
	link        *Link
	password    string
	tls         *tls.Config // to start, or nil
	mayFallBack bool        // to plaintext
	again       bool        // it is a change of user
	last        []string    // statements that precede that change

	toDriver                       []byte
	driverSequence, serverSequence byte // of the next packet
	packets                        int  // from the server

	refusedStatement []byte // the server's first error for a statement in last

	responded     bool // the driver has answered the greeting
	plugin        string
	unknownPlugin bool
	decided       bool  // the server has accepted or refused
	failure       error // unless it is the socket's, which the driver knows how to report
}

func (in *login) over() bool { return in.decided && len(in.toDriver) == 0 }

func (in *login) fail(err error) error {
	in.failure = err
	return err
}

// read gives the driver the server's next packet.
func (in *login) read(b []byte) (int, error) {
	for len(in.toDriver) == 0 {
		if err := in.fromServer(); err != nil {
			return 0, err
		}
	}
	n := copy(b, in.toDriver)
	in.toDriver = in.toDriver[n:]
	return n, nil
}

func (in *login) fromServer() error {
	sequence, payload, err := readPacket(in.link.stream)
	if in.packets++; errors.Is(err, errMalformed) || in.packets > maxPackets {
		return in.fail(errMalformed)
	}
	if err != nil {
		return err
	}
	switch {
	case payload[0] == packetError && len(payload) < 9: // Older drivers panic.
		return in.fail(errMalformed)
	case len(in.last) > 0:
		return in.statementAnswered(sequence, payload)
	case payload[0] == packetError:
		in.decided = true
	case sequence != in.serverSequence:
		return in.fail(errMalformed)
	case in.link.rawGreeting == nil:
		if err := in.greeted(payload); err != nil {
			return in.fail(err)
		}
	case payload[0] == packetOK:
		if len(payload) < 7 || payload[1] != 0 || payload[2] != 0 { // No login affects rows.
			return in.fail(errMalformed)
		}
		in.decided = true
		if in.refusedStatement != nil {
			payload = in.refusedStatement
		}
	case payload[0] == packetAuthSwitch:
		name, scramble, _ := bytes.Cut(payload[1:], []byte{0})
		in.usePlugin(string(name))
		if !in.unknownPlugin && in.plugin != pluginCleartext && len(scramble) < scrambleSize { // Older drivers panic.
			return in.fail(errMalformed)
		}
	}
	in.serverSequence++
	if in.asksForPassword(payload) {
		return in.toServer(appendText(nil, in.password))
	}
	in.toDriver = appendPacket(nil, in.driverSequence, payload)
	in.driverSequence++
	return nil
}

// statementAnswered takes the answer to one of the old session's last statements. The change
// of user has been sent behind them, and the server would count it as a wrong password if it
// were broken off. So the driver is told of a refusal only in place of the login's success.
func (in *login) statementAnswered(sequence byte, payload []byte) error {
	in.last = in.last[1:]
	switch {
	case payload[0] == packetError:
		if in.refusedStatement == nil {
			in.refusedStatement = payload
		}
	case payload[0] != packetOK || sequence != 1:
		return in.fail(errMalformed)
	}
	return nil
}

func (in *login) greeted(payload []byte) (err error) {
	l := in.link
	if l.greeting, err = parseGreeting(payload); err != nil {
		return err
	}
	l.rawGreeting = payload
	if in.tls != nil && l.greeting.capabilities&capTLS == 0 {
		if !in.mayFallBack {
			return mysql.ErrNoTLS
		}
		in.tls = nil
	}
	return nil
}

func (in *login) usePlugin(name string) {
	in.plugin = name
	in.unknownPlugin = !slices.Contains(knownPlugins, name)
}

// asksForPassword tells whether the server wants the password itself, as it does under
// TLS. The driver, which knows of no TLS, would ask for an RSA key, and that request
// would be taken for a wrong password.
func (in *login) asksForPassword(payload []byte) bool {
	cacheMissed := in.plugin == pluginCachingSHA2 && bytes.Equal(payload, wantsFullLogin)
	switchedToSHA256 := in.plugin == pluginSHA256 && payload[0] == packetAuthSwitch
	return in.link.encrypted && (cacheMissed || switchedToSHA256)
}

// write takes one whole packet from the driver.
func (in *login) write(packet []byte) error {
	if len(packet) < headerSize || payloadSize(packet) != len(packet)-headerSize {
		return in.fail(errMalformed)
	}
	payload := packet[headerSize:]
	in.driverSequence++
	if in.responded {
		return in.toServer(payload)
	}
	in.responded = true
	r, err := parseResponse(payload)
	if err != nil {
		return in.fail(err)
	}
	in.usePlugin(r.plugin)
	if r.plugin == pluginSHA256 && (in.tls != nil || in.link.encrypted) {
		r.auth = appendText(nil, in.password)
	}
	if in.again {
		return in.changeUser(r)
	}
	return in.firstLogin(r)
}

func (in *login) firstLogin(r response) error {
	l := in.link
	l.capabilities = r.capabilities &^ capWithDatabase
	if in.tls == nil {
		return in.toServer(r.login())
	}
	r.capabilities |= capTLS
	payload := r.login()
	if err := in.toServer(payload[:fixedSize]); err != nil {
		return err
	}
	// If the login's context ends, the driver closes the socket, which ends the handshake.
	encrypted := tls.Client(l.socket, in.tls)
	if err := encrypted.Handshake(); err != nil {
		return in.fail(err)
	}
	l.stream = encrypted
	l.encrypted = true
	return in.toServer(payload)
}

func (in *login) changeUser(r response) error {
	if r.capabilities&^capWithDatabase != in.link.capabilities {
		return in.fail(errors.New("the socket was opened with other capabilities"))
	}
	command, err := r.changeUser()
	if err != nil {
		return in.fail(err)
	}
	var packets []byte
	for _, statement := range in.last {
		packets = appendPacket(packets, 0, append([]byte{commandQuery}, statement...))
	}
	in.serverSequence = 1
	_, err = in.link.stream.Write(appendPacket(packets, 0, command))
	return err
}

func (in *login) toServer(payload []byte) error {
	packet := appendPacket(nil, in.serverSequence, payload)
	in.serverSequence++
	_, err := in.link.stream.Write(packet)
	return err
}
