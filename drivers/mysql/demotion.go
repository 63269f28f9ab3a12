package mysql

import (
	"context"
	"strings"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route"
)

// demotionPause is the least time between two retirements of a server's connections,
// unless it was seen writable in between.
const demotionPause = time.Minute

// pulse is what a server's tenants find out about it in passing.
type pulse struct{ route.Pulse }

func (p *pulse) asking() { p.Asking() }

// heard follows asking. Even a refusal is an answer.
func (p *pulse) heard(err error) {
	code := errorNumber(err)
	if err == nil || code != 0 {
		p.Heard()
	}
	if code == errTooManyConnections {
		p.Full.Set(time.Now())
	}
}

// suspectDemotion follows an error that a primary would not give. If the server confirms
// that it is read-only now, all its tenants' connections are retired: new ones may reach
// its successor, and no other tenant has to find out by a failed write.
func (s *session) suspectDemotion(rowsOpen bool) {
	c := s.connector
	p := &c.server.pulse
	at := time.Now()
	p.Doubted.Set(at)
	previous := p.Demoted.Get()
	if rowsOpen || !s.conn.IsValid() || !s.mayHaveBeenWritable(previous) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), tidyTimeout)
	defer cancel()
	variables, err := s.roleVariables(ctx)
	if err != nil || !isReadOnly(variables) || !p.Demoted.Replace(previous, at) {
		return
	}
	c.server.forgetSettings()
	c.log.Warn("pconn: a server has turned read-only, and all its connections are being replaced", "server", c.server.name)
	c.Port().RetireServer(c.server.name)
}

// mayHaveBeenWritable keeps a tenant who writes to a deliberate replica from retiring
// the others' connections again and again.
func (s *session) mayHaveBeenWritable(lastDemotion time.Time) bool {
	if !s.settings.readOnly {
		return s.settings.asked.After(lastDemotion)
	}
	return s.settings.expired() && time.Since(lastDemotion) > demotionPause
}

// isReadOnly goes by a server's variables. MySQL turns read_only on with super_read_only,
// and Aurora's readers have only innodb_read_only.
func isReadOnly(variables map[string]string) bool {
	return isOn(variables["read_only"]) || isOn(variables["super_read_only"]) || isOn(variables["innodb_read_only"])
}

func isOn(value string) bool { return value != "" && value != "0" && !strings.EqualFold(value, "OFF") }
