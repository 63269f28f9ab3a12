package connstr

import (
	"net"
	"strings"
	"testing"

	"github.com/pconn/pconn/pool"
)

func FuzzReaders(f *testing.F) {
	f.Add("DB.example:03306", "")
	f.Add("[fe80::1%eth0]:1", "")
	f.Add("\uFEFF“::ffff:1.2.3.4”", "")
	f.Add("pool_max_conns", "unlimited")
	f.Add("poolPingAfter", "1.5S")
	f.Add("pool-wait-through-backoff", "true")
	f.Add("pool_min_idle", "3")
	f.Fuzz(func(t *testing.T, text, value string) {
		if clean, err := Clean(text); err == nil && (clean == "" || !strings.Contains(text, clean)) {
			t.Fatalf("Clean(%q) = %q", text, clean)
		}
		checkHostPort(t, text)
		checkPoolOption(t, text, value)
	})
}

// checkHostPort wants the one spelling of an address to be dialable, and its own spelling.
func checkHostPort(t *testing.T, text string) {
	address, err := HostPort(text, 3306)
	if err != nil {
		return
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		t.Fatalf("HostPort(%q) = %q: %v", text, address, err)
	}
	if again, err := HostPort(address, 1); again != address || err != nil {
		t.Fatalf("HostPort(%q) = %q, and then %q, %v", text, address, again, err)
	}
}

// checkPoolOption wants no negative setting but the two that have names, and no value in an error.
func checkPoolOption(t *testing.T, name, value string) {
	const secret = "s3cr3t9"
	var o pool.Options
	if err := ReadPoolOption(&o, name, value+secret); err != nil && strings.Contains(err.Error(), secret) {
		t.Fatalf("%q=%q: the error quotes the value: %v", name, value, err)
	}
	if ReadPoolOption(&o, name, value) != nil {
		return
	}
	if !IsPoolOption(name) {
		t.Fatalf("%q was read, but is no option of the pool", name)
	}
	shortest := min(o.PingAfter, o.PingTimeout, o.WaitTimeout, o.DialTimeout, o.IdleTimeout, o.MaxLifetime, o.LeakAfter)
	if o.MaxOpen < pool.Unlimited || o.MinIdle < 0 || shortest < pool.Never {
		t.Fatalf("%q=%q gives %+v", name, value, o)
	}
}
