package pool

import (
	"fmt"
	"log/slog"
	"runtime"
	"strings"
)

// stack is where a connection was borrowed. It becomes text only when it is logged.
type stack []uintptr

func (s stack) LogValue() slog.Value {
	var text strings.Builder
	frames := runtime.CallersFrames(s)
	for more := true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		fmt.Fprintf(&text, "%s\n\t%s:%d\n", f.Function, f.File, f.Line)
	}
	return slog.StringValue(text.String())
}

// watchForLeak records the stack of Acquire's caller.
func (c *conn) watchForLeak() {
	borrower := make(stack, 32)
	borrower = borrower[:runtime.Callers(4, borrower)]
	p := c.pool
	now := p.reg.lock()
	defer p.reg.unlock()
	if c.state == inUse {
		c.borrower.stack = borrower
		p.alarm.setBy(c.since+p.settings.leakAfter, now)
	}
}

func (p *keyPool) reportLeaksLocked(now instant) {
	for c := range p.conns.All {
		if c.borrower.stack == nil {
			continue
		}
		if due := c.since + p.settings.leakAfter; now < due {
			p.alarm.setBy(due, now)
			continue
		}
		p.server.counters.leaks++
		p.reg.log.Warn("pconn: a connection has not been returned", "pool", p.name, "held", now-c.since, "stack", c.borrower.stack)
		c.borrower.stack = nil
	}
}
