package status

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func anybody(*http.Request) (string, bool) { return "on-call", true }

func send(h http.Handler, method, action, body string, header ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, "/debug/pconn?action="+action, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	h.ServeHTTP(w, r)
	synctest.Wait()
	return w
}

// reply is an action's answer, with its status code.
type reply struct {
	answer
	code int
}

func (r reply) String() string { return fmt.Sprint(r.code, " ", r.Message, r.Error) }

func (s scene) post(action, body string) reply {
	w := send(NewAdminHandler(s.Registry, anybody), http.MethodPost, action, body)
	r := reply{code: w.Code}
	must.OK(s.t, json.Unmarshal(w.Body.Bytes(), &r.answer))
	return r
}

func TestEachActionTakesEffectAndIsLogged(t *testing.T) {
	closed := func(reason string) func(scene) any {
		return func(s scene) any { return s.Info().Stats["db:1"].Closes[reason] }
	}
	caps := func(s scene) any { return len(s.Info().Caps) }
	blocks := func(s scene) any { return s.Info().Blocks }
	isPaused := func(s scene) any { return s.Info().Servers[0].Paused }
	budget := func(s scene) any { return s.Info().Servers[0].Limit }
	steps := []struct {
		action, body string
		code         int
		read         func(scene) any
		want         string
	}{
		{"cap", `{"user": " a ", "limit": 5}`, 200, func(s scene) any { return s.Info().Caps[0].Limit }, "5"},
		{"uncap", `{"user": "a"}`, 200, caps, "0"},
		{"retire", `{"user": "idle"}`, 200, closed("reset"), "1"},
		{"block", `{"server": "DB", "user": "a"}`, 200, blocks, `[server "db", user "a"]`},
		{"kill", `{"user": "a"}`, 200, closed("killed"), "2"},
		{"unblock", `{"server": "db", "user": "a"}`, 200, blocks, "[]"},
		{"pause", `{"server": "db:1", "wait_seconds": 1}`, 409, isPaused, "true"},
		{"offboard", `{"user": "b"}`, 409, closed("killed"), "5"},
		{"pause", `{"server": "db:1"}`, 200, isPaused, "true"},
		{"server-limit", `{"server": "db:1", "limit": 7}`, 200, budget, "7"},
		{"resume", `{"server": "db:1"}`, 200, isPaused, "false"},
		{"max-conns", `{"limit": -1}`, 200, func(s scene) any { return s.Info().Limit }, "-1"},
		{"max-conns-per-server", `{"limit": 3}`, 200, func(s scene) any { s.hold(3, "c@a"); return budget(s) }, "3"},
		{"max-waiters", `{"limit": 2}`, 200, func(s scene) any { s.hold(5, "c@a"); return s.Info().Waiting }, "2"},
		{"max-waiters", `{"limit": 0}`, 200, func(s scene) any { s.hold(5, "c@a"); return s.Info().Waiting }, "7"},
		{"max-dials-per-server", `{"limit": 1}`, 200, func(s scene) any {
			s.call(s.t.Context(), 3, "d@z", hanging, pool.Options{})
			return s.Info().Stats["z:1"].Dials
		}, "1"},
		{"class", `{"name": "batch", "max": 2, "reserved": 1, "priority": -1}`, 200, func(s scene) any { return s.Info().Classes[1].Class }, "{2 1 -1}"},
	}
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		s.idle(1, "idle@db")
		s.hold(2, "a@db")
		s.hold(3, "b@db")
		tried := map[string]bool{}
		for i, step := range steps {
			w := send(NewAdminHandler(s.Registry, anybody), http.MethodPost, step.action, step.body)
			if got := fmt.Sprint(step.read(s)); w.Code != step.code || got != step.want {
				t.Errorf("%s: %d %s, and then %s; want %d and %s", step.action, w.Code, w.Body, got, step.code, step.want)
			}
			// There are more of them than the log takes of any other message in a minute.
			if logged := strings.Count(s.log.String(), `on the status page" operator=on-call`); logged != i+1 {
				t.Fatalf("after %d actions the log has %d:\n%s", i+1, logged, s.log)
			}
			tried[step.action] = true
		}
		tried["lift"] = true // It needs a fleet, and has its test beside the fake one.
		if len(tried) != len(actions) {
			t.Errorf("tried %d of %d actions", len(tried), len(actions))
		}
	})
}

func TestRefusedRequestChangesNothing(t *testing.T) {
	const good = `{"user": "a"}`
	for _, tc := range []struct {
		method, action, body string
		header               []string
		code                 int
		says                 string
	}{
		{"GET", "block", good, nil, 405, "POST"},
		{"PUT", "block", good, nil, 405, "POST"},
		{"POST", "block", good, []string{"Operator", ""}, 403, "not authorized"},
		{"POST", "block", good, []string{"Sec-Fetch-Site", "cross-site"}, 403, "another origin"},
		{"POST", "block", good, []string{"Sec-Fetch-Site", "same-site"}, 403, "another origin"},
		{"POST", "block", good, []string{"Origin", "http://other.example"}, 403, "another origin"},
		{"POST", "", good, nil, 404, "unblock"},
		{"POST", "block", ``, nil, 400, "JSON object"},
		{"POST", "block", `user=a`, nil, 400, "JSON object"},
		{"POST", "block", `null`, nil, 400, "empty"},
		{"POST", "block", good + good, nil, 400, "one action at a time"},
		{"POST", "block", `{"server": "db:1", "usr": "a"}`, nil, 400, "usr"},
		{"POST", "block", `{"user": "` + strings.Repeat("a", maxBody) + `"}`, nil, 400, "at most"},
		{"POST", "pause", `{"server": "db:1", "user": "a"}`, nil, 400, "user"},
		{"POST", "pause", `{"server": "db:1", "wait_seconds": 1e30}`, nil, 400, "0 to 600"},
		{"POST", "cap", `{"user": "a", "limit": 0}`, nil, 400, "use block"},
		{"POST", "cap", `{"user": "a", "limit": 1.5}`, nil, 400, "limit"},
		{"POST", "max-conns", `{}`, nil, 400, "missing"},
		{"POST", "class", `{"name": "all", "reserved": 99}`, nil, 400, "lower Reserved"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newScene(t)
			s.hold(1, "a@db")
			before := s.Info()
			h := NewAdminHandler(s.Registry, func(r *http.Request) (string, bool) { return "", r.Header.Get("Operator") != "" })
			w := send(h, tc.method, tc.action, tc.body, append([]string{"Operator", "on-call"}, tc.header...)...)
			if w.Code != tc.code || !strings.Contains(w.Body.String(), tc.says) {
				t.Errorf("%.200v: got %d %s", tc, w.Code, w.Body)
			}
			if !reflect.DeepEqual(s.Info(), before) || !strings.Contains(s.log.String(), "action") {
				t.Errorf("%.200v changed the registry, or was not logged", tc)
			}
		})
	}
}

func TestOnlyAnOperatorGetsButtons(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		s.hold(11, "a@db")
		nobody := func(*http.Request) (string, bool) { return "", false }
		for _, h := range []http.Handler{NewHandler(s.Registry), NewAdminHandler(s.Registry, nil), NewAdminHandler(s.Registry, nobody)} {
			page := get(h, "/")
			if page.Code != http.StatusOK || strings.Contains(page.Body.String(), "<button") {
				t.Errorf("the read-only page answers %d, or has a button", page.Code)
			}
			if w := send(h, http.MethodPost, "block", `{"user": "a"}`); w.Code < 400 || s.Info().Blocks != nil {
				t.Errorf("the read-only page took an action: %d", w.Code)
			}
		}
		page := get(NewAdminHandler(s.Registry, anybody), "/")
		if !strings.Contains(page.Body.String(), "Cap a at 5</button>") || page.Header().Get("X-Frame-Options") != "DENY" {
			t.Errorf("the operator's page lacks its button, or may be framed:\n%s", page.Body)
		}
	})
}

func TestMistypedMatchIsPointedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		s.hold(1, "acme@db")
		for user, want := range map[string]bool{"acme": false, "acne": true} {
			w := send(NewAdminHandler(s.Registry, anybody), http.MethodPost, "cap", `{"limit": 1, "user": "`+user+`"}`)
			if strings.Contains(w.Body.String(), "No pool has those names") != want {
				t.Errorf("%s: %s", user, w.Body)
			}
		}
	})
}
