package mysql

import (
	"context"
	"fmt"
	"strings"
)

// serverRun is SQL for a value that tells one run of one server from all others, and needs
// no privilege. UUID_SHORT begins with the server's id and the second it started; UUID ends
// with a number drawn for this run, and with the machine's hardware address.
//
// The rest of UUID_SHORT is a counter of 24 bits. Each time that it overflows, the second
// goes up by one, so the value can change within a run. followRun allows for that.
const serverRun = "CAST(CONCAT_WS(' ', UUID_SHORT() >> 24, RIGHT(UUID(), 17)) AS BINARY)"

// runParts is a value of serverRun, taken apart.
type runParts struct {
	serverID int64
	second   int64 // at which the server started, plus the overflows so far
	machine  string
}

func splitRun(run string) runParts {
	start, machine, _ := strings.Cut(run, " ")
	return runParts{serverID: number(start) >> 32, second: number(start) & (1<<32 - 1), machine: machine}
}

// followRun returns the present value of serverRun, and whether it belongs to the same run
// of the same server as an earlier value.
func (s *session) followRun(ctx context.Context, earlier string) (present string, same bool, err error) {
	row, err := s.askOne(ctx, threadQuery)
	if err != nil {
		return "", false, err
	}
	if present = row[1]; present == earlier {
		return present, true, nil
	}
	then, now := splitRun(earlier), splitRun(present)
	sameServer := then.serverID == now.serverID && then.machine == now.machine
	if !sameServer || now.second < then.second {
		return present, false, nil
	}
	// A restart raises the second too. But then the server's true start, which no overflow
	// changes, is later than the earlier value.
	rows, refusal, err := s.ask(ctx, fmt.Sprintf(
		"SHOW GLOBAL STATUS WHERE Variable_name = 'Uptime' AND UNIX_TIMESTAMP() - Value <= %d AND %s = X'%x'", then.second, serverRun, present))
	if err == nil {
		err = refusal
	}
	return present, len(rows) > 0, err
}
