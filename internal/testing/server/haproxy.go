package server

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
)

// haproxyReady is what HAProxy's master logs each time that a new worker listens.
const haproxyReady = "Loading success"

// HAProxy is a running TCP balancer, which gives each new connection to the next of its
// back ends. It checks nobody's health, so the back ends see only the clients' connections.
type HAProxy struct {
	*process
	backends []string
	inUse    []string
}

// StartHAProxy starts a balancer before those addresses, and closes it when the test ends.
// A missing program is treated as by [Program].
func StartHAProxy(t testing.TB, backends ...string) *HAProxy {
	t.Helper()
	skipIfShort(t)
	path := must.Get(realPath(Program(t, "haproxy")))(t)
	h := &HAProxy{process: must.Get(newProcess("haproxy", haproxyReady))(t), backends: backends, inUse: backends}
	t.Cleanup(h.Close)
	// scripts/install-tool unpacks the libraries that the system lacks beside the program.
	libraries := must.Get(filepath.Glob(filepath.Join(filepath.Dir(path), "..", "lib", "*-linux-gnu")))(t)
	h.command = func() *exec.Cmd {
		h.writeConfig(t)
		cmd := exec.Command(path, "-W", "-db", "-S", h.path("master.sock"), "-f", h.path("haproxy.cfg"))
		cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+strings.Join(libraries, ":"))
		return cmd
	}
	must.OK(t, h.launchOnFreePort(t.Context()))
	return h
}

func (h *HAProxy) writeConfig(t testing.TB) {
	t.Helper()
	lines := []string{
		"global", "nbthread 1", "maxconn 400", "stats socket " + h.path("admin.sock") + " level admin",
		"listen pool", "bind " + h.Addr, "mode tcp", "balance roundrobin",
		"timeout connect 10s", "timeout client 1h", "timeout server 1h",
	}
	for i, addr := range h.backends {
		state := "disabled"
		if slices.Contains(h.inUse, addr) {
			state = "enabled"
		}
		lines = append(lines, fmt.Sprintf("server s%d %s %s", i, addr, state))
	}
	must.OK(t, os.WriteFile(h.path("haproxy.cfg"), []byte(strings.Join(lines, "\n")+"\n"), 0o600))
}

// Route sends new connections to these of its back ends only, through the admin socket.
// Open connections stay where they are.
func (h *HAProxy) Route(t testing.TB, backends ...string) {
	t.Helper()
	for _, addr := range backends {
		i := slices.Index(h.backends, addr)
		if i < 0 {
			t.Fatalf("test server: %s is no back end of this HAProxy", addr)
		}
		h.order(t, fmt.Sprintf("set server pool/s%d state ready", i))
	}
	for i, addr := range h.backends {
		if !slices.Contains(backends, addr) {
			h.order(t, fmt.Sprintf("set server pool/s%d state maint", i))
		}
	}
	h.inUse = backends
}

// order sends the admin socket a command that answers only if it fails.
func (h *HAProxy) order(t testing.TB, command string) {
	t.Helper()
	if answer := must.Get(h.ask("admin.sock", command))(t); answer != "" {
		t.Fatalf("test server: HAProxy answers %q with %q", command, answer)
	}
}

func (h *HAProxy) ask(socket, command string) (answer string, err error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: h.path(socket)})
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	if _, err := io.WriteString(conn, command+"\n"); err != nil {
		return "", err
	}
	if err := conn.CloseWrite(); err != nil {
		return "", err
	}
	text, err := io.ReadAll(conn)
	return strings.TrimSpace(string(text)), err
}

// Reload has a new worker take over the port, with the same routes. The old worker goes on
// serving the connections that it has.
func (h *HAProxy) Reload(t testing.TB) {
	t.Helper()
	h.writeConfig(t)
	loads := strings.Count(h.Log(), haproxyReady)
	// The master ignores a request to reload until it has finished its own start.
	Eventually(t, "HAProxy's master to answer", func() bool {
		answer, _ := h.ask("master.sock", "show proc")
		return strings.Contains(answer, "worker")
	})
	_, _ = h.ask("master.sock", "reload") // The master hangs up as it restarts.
	Eventually(t, "HAProxy to reload", func() bool { return strings.Count(h.Log(), haproxyReady) > loads })
}
