package mongo_test

import (
	"go.uber.org/goleak"

	"github.com/pconn/pconn/pool"
)

// adminGoroutines come and go with the heartbeats of the servers' own clients.
var adminGoroutines = []goleak.Option{
	goleak.IgnoreAnyFunction("go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology.checkServerWithSignal.func1"),
	goleak.IgnoreAnyFunction("go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology.(*contextDoneListener).Listen"),
}

func inUse(reg *pool.Registry) (n int) {
	for _, p := range reg.Info().Pools {
		n += p.InUse
	}
	return n
}
