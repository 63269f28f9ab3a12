package mongo

import (
	"context"
	"errors"
	"io"
	"testing"

	"go.mongodb.org/mongo-driver/v2/event"
)

func TestCheckThatTheDriverCancelledIsNoOutage(t *testing.T) {
	var m members
	m.monitor(nil, nil)
	m.changed([]event.ServerDescription{{Addr: "a:1"}})
	outage := m.outage
	m.answered("a:1")
	m.failed("a:1", io.EOF)
	m.failed("a:1", context.Canceled)
	if outage.Err() != nil {
		t.Fatalf("an outage, though no new socket has failed: %v", context.Cause(outage))
	}
	m.failed("a:1", io.EOF)
	if cause := context.Cause(outage); !errors.Is(cause, io.EOF) {
		t.Fatalf("got the outage %v, want the new socket's failure", cause)
	}
}
