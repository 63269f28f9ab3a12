package uri

import (
	"errors"
	"strconv"
	"time"

	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/pool"
)

// takePoolOptions keeps the pool's settings from the driver, whose own pool would
// otherwise be a way round the budget. They yield to the options that begin with pool_.
func (u *URI) takePoolOptions() error {
	standard := pool.Options{
		MaxOpen:     u.takeLimit("maxpoolsize"),
		MinIdle:     max(0, u.takeLimit("minpoolsize")),
		IdleTimeout: u.takeTimeout("maxidletimems"),
		WaitTimeout: u.takeTimeout("waitqueuetimeoutms"),
		PersistID:   u.option("persist"),
	}
	delete(u.options, "persist")
	givenTwice := u.Pool.PersistID != "" && standard.PersistID != ""
	if givenTwice && u.Pool.PersistID != standard.PersistID {
		return errors.New("pconn: persist and pool_persist_id are in conflict; remove one")
	}
	u.Pool = connstr.FillPoolOptions(u.Pool, standard)
	if u.Pool.MaxOpen > 0 && u.Pool.MinIdle > u.Pool.MaxOpen {
		return errors.New("pconn: minPoolSize is above maxPoolSize, or pool_min_idle above pool_max_open; lower it")
	}
	return nil
}

// takeLimit returns 0 for an option that is absent. MongoDB's own 0 lifts the limit.
func (u *URI) takeLimit(name string) int {
	n, err := strconv.Atoi(u.option(name))
	delete(u.options, name)
	if err == nil && n <= 0 {
		return pool.Unlimited
	}
	return n
}

func (u *URI) takeTimeout(name string) time.Duration {
	return max(pool.Never, time.Duration(u.takeLimit(name))*time.Millisecond)
}

// ConnectTimeout returns connectTimeoutMS, or 0.
func (u *URI) ConnectTimeout() time.Duration {
	ms, _ := strconv.Atoi(u.option("connecttimeoutms"))
	return time.Duration(ms) * time.Millisecond
}
