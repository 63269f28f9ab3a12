package shim

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// BeforeDial is the event in which a pool monitor can hold a dial back. The driver sends it on
// the goroutine that will dial, before the connect timeout begins, and meanwhile gives the
// operation any socket that falls idle. A dialer is too late for that: the timeout runs by
// then, and an error there fails the operation, on older drivers all that wait.
const BeforeDial = event.ConnectionCreated

// LateReplyWait is a little more than the driver keeps a socket for a reply that came too
// late. No event tells when that begins.
const LateReplyWait = 500 * time.Millisecond

// Disconnecting tells whether the client's Disconnect has been called. That waits for the dials
// that are held in [BeforeDial], and no event announces it until it is over. But a command fails
// with another error from its start, even one that is cancelled and so is never sent.
func Disconnecting(ctx context.Context, client *mongo.Client) bool {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	err := client.Database("admin").RunCommand(ctx, bson.D{{Key: "ping", Value: 1}}).Err()
	return errors.Is(err, mongo.ErrClientDisconnected)
}
