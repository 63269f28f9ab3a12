package mongo

import (
	"errors"
	"testing"

	"github.com/pconn/pconn/internal/mongouri"
)

// If it did, and there were room by then, the pool would report the dial and not repeat it.
func TestClientWhoseDialFoundNoRoomNeverAsksAgain(t *testing.T) {
	uri, err := mongouri.Parse(t.TempDir()+"/none.sock", mongouri.Login{})
	if err != nil {
		t.Skipf("the temporary folder is no place for a socket: %v", err)
	}
	errNoRoom, asked := errors.New("no room"), 0
	c := &client{uri: uri.Standard}
	err = c.open(t.Context(), &recipe{uri: uri}, func(int) error {
		asked++
		return errNoRoom
	})
	c.sockets.need(6)
	c.close()
	if !errors.Is(err, errNoRoom) || asked != 1 {
		t.Fatalf("got %v after asking %d times, want no room after asking once", err, asked)
	}
}
