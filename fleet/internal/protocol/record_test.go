package protocol

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
)

// version1 returns a record as every release has stored it. The file never changes.
func version1(t *testing.T) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/version1.json")
	must.OK(t, err)
	return bytes.TrimSpace(data)
}

func TestVersion1IsReadAndWrittenAsStored(t *testing.T) {
	want := Record{Version: 1, Server: "db.example:3306", Budget: 500, Held: 14, Want: 12, Ceiling: 30, Weight: 6, Step: 2, Turn: 8041, Process: "web-7/4242"}
	if got, err := Decode(version1(t)); got != want || err != nil {
		t.Errorf("read %+v, %v; want %+v", got, err, want)
	}
	if got, err := json.Marshal(want); !bytes.Equal(got, version1(t)) || err != nil {
		t.Errorf("wrote %s, %v; want %s", got, err, version1(t))
	}
}

func TestUnknownFieldsAreSkipped(t *testing.T) {
	data := bytes.Replace(version1(t), []byte("{"), []byte(`{"zone":{"name":"b"},`), 1)
	if r, err := Decode(data); err != nil || r.Held != 14 {
		t.Errorf("read %+v, %v", r, err)
	}
}

func TestUnreadableRecordsAreErrors(t *testing.T) {
	good := string(version1(t))
	with := func(old, replacement string) string { return strings.Replace(good, old, replacement, 1) }
	cases := map[string]string{
		"":                                     "not the record",
		"null":                                 "not the record",
		"password=hunter2":                     "not the record",
		good[:len(good)-1]:                     "not the record",
		with(`"held":14`, `"held":"hunter2"`):  "not the record",
		with(`"held":14`, `"held":1e30`):       "not the record",
		with(`"version":1,`, ""):               "not the record",
		with(`"version":1`, `"version":2`):     "format version 2",
		`{"held":{"soft":3},"version":2}`:      "format version 2",
		with(`"held":14`, `"held":-14`):        "out of range",
		with(`"held":14`, `"held":null`):       "missing",
		with(`"held":14`, `"held":1000001`):    "out of range",
		with(`"step":2`, `"step":0`):           "out of range",
		with(`"budget":500`, `"budget":0`):     "out of range",
		with(`"weight":6`, `"weight":2000000`): "out of range",
	}
	cases[with(`"server"`, `"other"`)] = "not the record"
	for _, field := range []string{"budget", "held", "want", "ceiling", "weight", "step", "turn"} {
		cases[with(`"`+field+`"`, `"other"`)] = "missing"
	}
	for data, want := range cases {
		_, err := Decode([]byte(data))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Decode(%s): %v; want an error with %q that quotes nothing", data, err, want)
		}
	}
}

// Whoever can write to etcd can store anything. What Decode lets through is within bounds,
// and reads back unchanged.
func FuzzDecode(f *testing.F) {
	f.Add(must.Get(os.ReadFile("testdata/version1.json"))(f))
	f.Add([]byte(`{"version":2,"server":"db:1"}`))
	f.Add([]byte(`{"version":1,"server":"\ud800","budget":1,"held":0,"want":0,"ceiling":1000000,"weight":1,"step":1,"turn":0,"later":[{}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := Decode(data)
		if err != nil {
			if r != (Record{}) {
				t.Fatalf("%q: got %+v beside the error %v", data, r, err)
			}
			return
		}
		for _, count := range []int{r.Budget, r.Held, r.Want, r.Ceiling, r.Weight, r.Step} {
			if count < 0 || count > MaxSockets {
				t.Fatalf("%q: a count of %d passed", data, count)
			}
		}
		if again, err := Decode(must.Get(json.Marshal(r))(t)); again != r || err != nil {
			t.Fatalf("%q: read %+v, and then %+v, %v", data, r, again, err)
		}
	})
}
