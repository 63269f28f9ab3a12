package sqlpool

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"

	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/pool"
)

// connector is the pool's view of a driver.Connector.
type connector struct {
	sqlconn.Connector
	*sqlconn.Attachment
	connect  func(context.Context) (driver.Conn, error)
	classify func(error) (pool.Fault, bool) // or nil
}

func (c connector) Dial(ctx context.Context) (*sqlconn.Real, error) {
	conn, err := c.connect(ctx)
	if err != nil {
		return nil, explainPoolOption(err)
	}
	return sqlconn.NewReal(conn, newSession(conn)), nil
}

// ComparableKeys implements driverapi.Comparable: the key is all that tells two sources apart.
func (connector) ComparableKeys() {}

// poolParameter finds an option of pgxpool or of pconn's other drivers in the server's refusal.
var poolParameter = regexp.MustCompile(`\bpool_[a-z_]+`)

// explainPoolOption says what to set in place of an option such as pool_max_conns. The DSN is
// the driver's to read, so the option reaches the server. New cannot refuse it, since it may
// mean something to another driver.
func explainPoolOption(err error) error {
	refusal, ok := errors.AsType[stateError](err)
	if !ok || refusal.SQLState() != unknownParameter {
		return err
	}
	option := poolParameter.FindString(refusal.Error())
	if option == "" {
		return err
	}
	remedy := "see Config.Pool"
	if field, known := connstr.PoolField(option); known {
		remedy = "set Config.Pool." + field
	}
	return fmt.Errorf("%w; sqlpool reads no %s from the DSN: remove it, and %s", err, option, remedy)
}

// The SQLSTATEs of PostgreSQL, which pgx and lib/pq both expose.
const (
	tooManyConnections = "53300"
	cannotConnectNow   = "57P03"
	unknownParameter   = "42704"
)

type stateError interface {
	error
	SQLState() string
}

func (c connector) Classify(err error) pool.Fault {
	if c.classify != nil {
		if fault, known := c.classify(err); known {
			return fault
		}
	}
	if refusal, ok := errors.AsType[stateError](err); ok {
		switch state := refusal.SQLState(); {
		case state == tooManyConnections && strings.Contains(refusal.Error(), "too many connections for"):
			return pool.FaultAccountFull // the limit of a role or a database
		case state == tooManyConnections:
			return pool.FaultServerFull
		case state == cannotConnectNow:
			return pool.FaultServer
		}
		return pool.FaultKey
	}
	// A TLS alert is a *net.OpError too, and so is the reset that may follow it.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" || errors.Is(err, context.DeadlineExceeded) {
		return pool.FaultServer
	}
	return pool.FaultKey
}

// resetter is a connector with a ResetSession hook. It is a type apart because a
// pool.Cleaner costs a goroutine at each return.
type resetter struct {
	connector
	hook func(context.Context, driver.Conn) error
}

func (c resetter) Clean(ctx context.Context, r *sqlconn.Real) error { return r.Reset(ctx, c.hook) }
