package status

import (
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

// want checks that a reply has the status code and all of the texts.
func (s scene) want(r reply, code int, texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		if r.code != code || !strings.Contains(r.Message+r.Error, text) {
			s.t.Errorf("got %v; want %d with %q", r, code, text)
		}
	}
}

// withField adds a field to a JSON object.
func withField(body, field string) string { return strings.TrimSuffix(body, "}") + ", " + field + "}" }

func newBusyScene(t *testing.T) scene {
	s := newScene(t)
	must.OK(t, s.SetClass("batch", pool.Class{Max: 4, Priority: -1}))
	must.OK(t, s.Cap(pool.Match{Tenant: "acme"}, 4))
	s.hold(1, "app@db/acme")
	s.hold(1, "app@db2/acme")
	s.idle(1, "app@idle/other")
	return s
}

func TestAnswerTellsWhenNothingMatched(t *testing.T) {
	for _, typo := range []struct{ action, body string }{
		{"pause", `{"server": "db2:3360"}`},
		{"pause", `{"server": "idle:1,db2:3360"}`},
		{"resume", `{"server": "db2:3360"}`},
		{"server-limit", `{"server": "db2:3360", "limit": 6}`},
		{"cap", `{"server": "db2:3360", "tenant": "acme", "limit": 6}`},
		{"cap", `{"server": "idle:1", "tenant": "acme", "limit": 6}`},
		{"uncap", `{"tenant": "acne"}`},
		{"block", `{"server": "db2:3360"}`},
		{"unblock", `{"tenant": "acne"}`},
		{"retire", `{"user": "ap"}`},
		{"kill", `{"tenant": "acne"}`},
		{"offboard", `{"tenant": "acne"}`},
		{"class", `{"name": "bacth", "max": 2}`},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newBusyScene(t)
			before := s.Info()
			s.want(s.post(typo.action, withField(typo.body, `"must_match": true`)), http.StatusUnprocessableEntity, "nothing was changed")
			question := s.post(typo.action, withField(typo.body, `"dry_run": true`))
			if !reflect.DeepEqual(s.Info(), before) {
				t.Errorf("%v has changed the registry", typo)
			}
			for _, r := range []reply{question, s.post(typo.action, typo.body)} {
				if r.code != http.StatusOK || *r.Matched || !r.Warning || strings.Contains(r.Message, "last socket") {
					t.Errorf("%v looks like a success: %v", typo, r)
				}
			}
		})
	}
}

func TestAnswerNamesTheTargetAndBothValues(t *testing.T) {
	for _, tc := range []struct{ action, body, says string }{
		{"cap", `{"tenant": " acme ", "limit": 15}`, "Raised the cap on tenant “acme” from 4 to 15 sockets, in this process. It reached 2 pools."},
		{"cap", `{"tenant": "acme", "limit": 4}`, "Nothing to do."},
		{"cap", `{"tenant": "acme", "server": "DB", "limit": 9}`, "cap of 4 sockets on tenant “acme” still holds"},
		{"cap", `{"user": "app", "limit": 3}`, "It reached 3 pools. That holds for every database and every tenant."},
		{"uncap", `{"tenant": "acme"}`, "from 4 sockets to no cap"},
		{"kill", `{"tenant": "acme"}`, "Killed 2 leases of tenant “acme”"},
		{"kill", `{"tenant": "other"}`, "Nothing to do."},
		{"block", `{"tenant": "a\\b \"c\""}`, `tenant “a\b "c"”`},
		{"offboard", `{"tenant": "other"}`, "It comes back with its next request, unless you Block it."},
		{"pause", `{"server": " IDLE "}`, "It reached 1 pool. Its last socket is closed."},
		{"server-limit", `{"server": "db:1", "limit": 6}`, "from default (10) to 6"},
		{"max-conns", `{"limit": -1}`, "MaxConns from 15 to unlimited"},
		{"max-waiters", `{"limit": 0}`, "Nothing to do."},
		{"class", `{"name": "batch", "max": 6, "keep_omitted": true}`, "Max from 4 to 6, Reserved 0, Priority -1"},
		{"class", `{"name": "batch", "max": null}`, "Max from 4 to unlimited, Reserved 0, Priority from -1 to 0"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newBusyScene(t)
			s.want(s.post(tc.action, tc.body), http.StatusOK, tc.says)
		})
	}
}

func TestBadJSONIsExplainedWithoutGo(t *testing.T) {
	for body, says := range map[string]string{
		`{"tenant": "acme", "limit": "four"}`: "the field “limit” must be a whole number",
		`{"tenant": 7, "limit": 4}`:           "the field “tenant” must be text",
		`{"tennant": "acme"}`:                 "no field “tennant”; it takes server, user",
		`["acme"]`:                            "must be a JSON object",
		`{"server": "app:` + password + `@tcp(db:1)/shop", "limit": 4}`: "looks like a connection string",
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newScene(t)
			r := s.post("cap", body)
			s.want(r, http.StatusBadRequest, says)
			if all := r.Error + s.log.String(); strings.Contains(all, "json:") || strings.Contains(all, password) {
				t.Errorf("the answer or the log has Go's words, or the password: %s", all)
			}
		})
	}
}

func TestConfirmationIsRefusedOnceTheOldValueHasChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBusyScene(t)
		const lower = `{"tenant": "acme", "limit": 3}`
		confirmation := withField(lower, fmt.Sprintf(`"if_state": %q`, s.post("cap", withField(lower, `"dry_run": true`)).State))
		must.OK(t, s.Cap(pool.Match{Tenant: "acme"}, 1))
		s.want(s.post("cap", confirmation), http.StatusPreconditionFailed, "nothing was changed")
		must.OK(t, s.Cap(pool.Match{Tenant: "acme"}, 4))
		s.want(s.post("cap", confirmation), http.StatusOK, "Lowered")
	})
}

func TestMistypedServerIsMarkedAndCanBeRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		s.post("server-limit", `{"server": "db2:3360", "limit": 6}`)
		if text := textOf(NewHandler(s.Registry)); !strings.Contains(text, "db2:3360 no pool has used this server") {
			t.Errorf("the page says: %s", text)
		}
		s.want(s.post("server-limit", `{"server": "db2:3360", "limit": 0, "must_match": true}`), http.StatusOK, "from 6 to default")
		if servers := s.Info().Servers; len(servers) != 0 {
			t.Errorf("the servers are %v", servers)
		}
	})
}

func TestAnswerWarnsOfAChangeThatDoesMoreOrLessThanItSeems(t *testing.T) {
	for _, tc := range []struct{ action, body, says string }{
		{"cap", `{"tenant": "heavy", "limit": 2}`, "needs 3 sockets"},
		{"server-limit", `{"server": "docs:1", "limit": 2}`, "needs 3 sockets"},
		{"server-limit", `{"server": "db:1", "limit": 1}`, "The classes reserve 1 socket of it"},
		{"max-conns-per-server", `{"limit": 0}`, "not the value that the program has set"},
		{"block", `{"server": "db:1", "tenant": "left"}`, "has no pool on that server at present"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newBusyScene(t)
			must.OK(t, s.SetClass("probe", pool.Class{Reserved: 1}))
			s.call(t.Context(), 1, "app@docs/heavy", fake{weight: 3}, pool.Options{})
			s.idle(1, "app@db/left")
			must.OK(t, s.Offboard(t.Context(), pool.Match{Tenant: "left"}))
			s.want(s.post(tc.action, withField(tc.body, `"dry_run": true`)), http.StatusOK, tc.says)
			s.want(s.post(tc.action, tc.body), http.StatusOK, tc.says)
		})
	}
}

func TestADryRunRefusesAClassThatCannotBeSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBusyScene(t)
		s.want(s.post("class", `{"name": "batch", "max": -5, "dry_run": true}`), http.StatusBadRequest, "0 for no limit")
		s.want(s.post("class", `{"name": "batch", "reserved": 9, "keep_omitted": true, "dry_run": true}`), http.StatusBadRequest, "Reserved is 9")
	})
}
