package connstr

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func TestCleanDropsOnlyTheWrapping(t *testing.T) {
	for s, want := range map[string]string{
		"a": "a", " a\r\n": "a", "\uFEFFa": "a", "\u00a0a\t": "a", `"a"`: "a", "'a'\n": "a", "`a`": "a", "“a”": "a", "\" a\n\"": "a",
		`""a""`: `"a"`, `"a'`: `"a'`, `"`: `"`, "a?x='y'": "a?x='y'", "a \"b\"\uFEFF c": "a \"b\"\uFEFF c",
		strings.Repeat("a", MaxLen): strings.Repeat("a", MaxLen),
	} {
		if got, err := Clean(s); got != want || err != nil {
			t.Errorf("Clean(%.20q) = %.20q, %v", s, got, err)
		}
	}
	for s, cause := range map[string]string{"": "empty", " \n": "empty", `""`: "empty", "\uFEFF": "empty", strings.Repeat(" ", MaxLen) + "a": "64 KiB"} {
		if _, err := Clean(s); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("Clean(%.20q): %v, want %q", s, err, cause)
		}
	}
}

func TestHostPortHasOneSpelling(t *testing.T) {
	for want, spellings := range map[string][]string{
		"db.example:3306":     {"db.example", "DB.Example:3306", " db.example ", "db.example:", "db.example:03306"},
		"db.example.:1":       {"db.example.:1"},
		"my_db-1:65535":       {"my_db-1:65535"},
		"[::1]:3306":          {"::1", "[::1]", "[::1]:3306", "[0:0:0:0:0:0:0:1]"},
		"[fe80::a%Eth0]:3307": {"[FE80::A%Eth0]:3307"},
	} {
		for _, s := range spellings {
			if got, err := HostPort(s, 3306); got != want || err != nil {
				t.Errorf("HostPort(%q) = %q, %v; want %q", s, got, err, want)
			}
		}
	}
}

func TestHostPortNamesTheCauseAndQuotesNothing(t *testing.T) {
	for cause, inputs := range map[string][]string{
		"placeholder": {"${zq}", "$zq", "<zq>", "{{ zq }}", "zq:${PORT}"},
		"several":     {"zq,b"},
		"path":        {"/zq.sock", "http://zq"},
		"1 to 65535":  {"zq:0", "zq:65536", "zq:-1", "zq:+1", "app:zq"},
		"empty":       {"", ":1"},
		"not a name":  {"zq zq", "zq@h", "zq..h", ".zq", "zqé", "zq\x00", "%zq%"},
		"malformed":   {"[zq]", "[::1", "[[::1]]:1", "zq:1:2", "[::1]zq", "[::1%z q]"},
	} {
		for _, s := range inputs {
			if _, err := HostPort(s, 1); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "zq") {
				t.Errorf("HostPort(%q): %v, want %q", s, err, cause)
			}
		}
	}
}

func TestCacheBuildsOnceAndHitsWithoutAllocating(t *testing.T) {
	var c Cache[int]
	builds := 0
	build := func(s string) (int, error) { builds++; return strconv.Atoi(s) }
	if n := testing.AllocsPerRun(10, func() { _, _ = c.Get("7", build) }); n != 0 {
		t.Errorf("a hit allocates %v times", n)
	}
	if v, err := c.Get("7", build); v != 7 || err != nil || builds != 1 {
		t.Errorf("got %d, %v after %d builds", v, err, builds)
	}
	for range 2 {
		if _, err := c.Get("x", build); !errors.Is(err, strconv.ErrSyntax) {
			t.Errorf("got %v", err)
		}
	}
	if builds != 3 {
		t.Errorf("%d builds; an error was remembered", builds)
	}
}

func TestCacheIsBounded(t *testing.T) {
	for padding, count := range map[int]int{0: 2 * firstCacheEntries, MaxLen / 2: 300} {
		var c Cache[int]
		for i := range count {
			_, _ = c.Get(strings.Repeat(" ", padding)+strconv.Itoa(i), func(string) (int, error) { return i, nil })
		}
		bytes := 0
		for s := range c.values {
			bytes += len(s)
		}
		const room = firstCacheEntries + 5 // A new string is now and then taken for a dropped one.
		if n := len(c.values); n < 100 || n > room || bytes > room*bytesPerEntry || bytes != c.bytes {
			t.Errorf("%d entries of %d bytes, counted as %d", n, bytes, c.bytes)
		}
	}
}

func TestCacheGrowsForStringsThatComeBack(t *testing.T) {
	const count = 100_000
	var c Cache[int]
	builds := 0
	for range 8 {
		builds = 0
		for i := range count {
			_, _ = c.Get(strconv.Itoa(i), func(string) (int, error) { builds++; return i, nil })
		}
	}
	if builds > count/1000 {
		t.Errorf("the last pass over %d strings built %d", count, builds)
	}
}

func TestRacingCallersGetOneValue(t *testing.T) {
	var (
		c              Cache[string]
		building, done sync.WaitGroup
		got            [2]string
	)
	building.Add(len(got))
	for i := range got {
		done.Go(func() {
			got[i], _ = c.Get("s", func(string) (string, error) {
				building.Done()
				building.Wait()
				return Unique(), nil
			})
		})
	}
	done.Wait()
	if got[0] != got[1] || got[0] == Unique() {
		t.Errorf("got %q", got)
	}
}
