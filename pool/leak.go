package pool

import (
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"time"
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

// watchForLeak logs the stack of Acquire's caller, if the lease lasts for LeakAfter.
func (c *conn) watchForLeak() {
	borrower := make(stack, 32)
	borrower = borrower[:runtime.Callers(4, borrower)]
	p, r := c.pool, c.reg
	r.lock()
	defer r.unlock()
	if !c.lent {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(p.settings.leakAfter, func() {
		r.lock()
		defer r.unlock()
		if c.leakTimer == timer {
			p.server.counters.leaks++
			r.log.Warn("pconn: a connection has not been returned", "pool", p.name, "held", r.now-c.lentAt, "stack", borrower)
		}
	})
	c.leakTimer = timer
}
