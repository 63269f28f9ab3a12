package rulebook

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

var clean = fleetrule.EnforcerOf(pool.Default()).Clean

// version1 returns a key of each kind, as version 1 stores it. The file never changes.
func version1(tb testing.TB) (keys []Key) {
	for line := range strings.Lines(string(must.Get(os.ReadFile("testdata/version1.txt"))(tb))) {
		id, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		keys = append(keys, Key{ID: id, Value: []byte(value)})
	}
	return keys
}

func TestVersion1IsReadAndWrittenAsStored(t *testing.T) {
	at, acme := time.Date(2027, 1, 4, 3, 0, 0, 0, time.UTC), fleetrule.Match{Tenant: "acme"}
	rules := []fleetrule.Rule{
		{Kind: fleetrule.Cap, Match: fleetrule.Match{Server: "db.example:3306", Tenant: "acme"}, Sockets: 2, Expires: at.Add(time.Hour)},
		{Kind: fleetrule.Block, Match: fleetrule.Match{User: "app", Database: "shop", PersistID: "a/b"}},
		{Kind: fleetrule.Pause, Match: fleetrule.Match{Server: "db.example:3306"}},
		{Kind: fleetrule.ServerLimit, Match: fleetrule.Match{Server: "db.example"}, Sockets: pool.Unlimited},
		{Kind: fleetrule.Class, Class: "batch", Max: 5, Reserved: 1, Priority: -1},
		{Kind: fleetrule.Hold, Match: acme},
		{Kind: fleetrule.Kill, Match: acme},
		{Kind: fleetrule.Retire, Match: acme},
	}
	keys := version1(t)
	for i, want := range rules {
		want.ID, want.By, want.At = keys[i].ID, "web-7/4242", at
		if got := Decode(keys[i].ID, keys[i].Value, clean); got != want {
			t.Errorf("read %#v, want %#v", got, want)
		}
		if got := must.Get(Encode(want))(t); string(got) != string(keys[i].Value) {
			t.Errorf("wrote %s, want %s", got, keys[i].Value)
		}
	}

	const stored = `{"version":1,"process":"web-7/4242","revision":90,"unfinished":[{"revision":88,"why":"busy","draining":true}],"left":true}`
	progress := DecodeProgress("key", []byte(stored))
	if why, mayCatchUp := progress.Lag(88); why != "busy" || !mayCatchUp || string(must.Get(json.Marshal(progress))(t)) != stored {
		t.Errorf("read %+v", progress)
	}
}

func TestAnUnreadableRuleSaysWhyAndQuotesNoValue(t *testing.T) {
	key := version1(t)[0]
	good := string(key.Value)
	with := func(old, replacement string) string { return strings.Replace(good, old, replacement, 1) }
	for value, want := range map[string]string{
		"":                                    "not the record",
		"null":                                "not the record",
		"password=hunter2":                    "not the record",
		good + good:                           "not the record",
		good + strings.Repeat(" ", MaxSize):   "larger than",
		with(`:2,`, `:"hunter2",`):            "not the record",
		with(`"version":1`, `"version":2`):    "format version 2",
		with(`"by"`, `"zone":"hunter2","by"`): `unknown field "zone"`,
		with(`"tenant"`, `"tenants"`):         `unknown field "tenants"`,
		with(`"cap"`, `"throttle"`):           "no rule of the kind",
		with(`"sockets":2`, `"sockets":0`):    "at least 1",
		with(`"by"`, `"max":3,"by"`):          "no use for",
		with(`,"tenant":"acme"`, ``):          "does not agree",
	} {
		got := Decode(key.ID, []byte(value), clean)
		if !strings.Contains(got.Problem, want) || strings.Contains(got.Problem, "hunter2") || got != (fleetrule.Rule{ID: key.ID, Problem: got.Problem}) {
			t.Errorf("%.200s gave %#v, want only an ID and a problem with %q", value, got, want)
		}
	}
}

func TestAProgressThatCannotBeReadHasAppliedNothing(t *testing.T) {
	for _, value := range []string{"", `{"version":2,"revision":9}`, `{"version":1,"revision":9,"left":3}`} {
		if why, _ := DecodeProgress("key", []byte(value)).Lag(1); why == "" {
			t.Errorf("%q has applied a change", value)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, key := range version1(f) {
		f.Add(key.ID, key.Value)
	}
	f.Fuzz(func(t *testing.T, id string, value []byte) {
		rule := Decode(id, value, clean)
		record, err := Encode(rule)
		if rule.Problem != "" || err != nil {
			return
		}
		again := Decode(id, record, clean)
		rule.At, rule.Expires = rule.At.UTC(), rule.Expires.UTC()
		if again != rule {
			t.Errorf("%#v came back as %#v", rule, again)
		}
	})
}
