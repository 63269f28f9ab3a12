package server_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

func TestHAProxyBalancesReroutesAndReloads(t *testing.T) {
	backend := func(name string) string {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, name) }))
		t.Cleanup(s.Close)
		return s.Listener.Addr().String()
	}
	a, b := backend("a"), backend("b")
	h := server.StartHAProxy(t, a, b)
	dial := func() net.Conn { return must.Get(net.Dial("tcp", h.Addr))(t) }
	ask := func(conn net.Conn) string {
		defer func() { _ = conn.Close() }()
		must.Get(io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"))(t)
		answer := must.Get(io.ReadAll(conn))(t)
		return string(answer[max(0, len(answer)-1):])
	}
	expect := func(want string) {
		t.Helper()
		if got := ask(dial()) + ask(dial()); got != want {
			t.Errorf("two connections reached %q, want %q", got, want)
		}
	}

	expect("ab")
	h.Route(t, b)
	expect("bb")
	h.Reload(t)
	expect("bb")
	h.Route(t, a)
	expect("aa")
}
