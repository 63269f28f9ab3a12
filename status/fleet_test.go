package status

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/testing/fakefleet"
	"github.com/pconn/pconn/internal/testing/must"
)

// inFleet plays a test in one of two processes that follow the same rules.
func inFleet(t *testing.T, play func(s, other scene, f *fakefleet.Fleet)) {
	synctest.Test(t, func(t *testing.T) {
		s, other := newBusyScene(t), newScene(t)
		other.idle(1, "app@idle/other")
		play(s, other, fakefleet.Join(t, s.Registry, other.Registry))
	})
}

func TestOnlyAPostWithTheFieldReachesTheFleet(t *testing.T) {
	inFleet(t, func(s, other scene, f *fakefleet.Fleet) {
		isBlockedElsewhere := func() bool { return other.Info().Pools[0].Blocked }
		s.want(s.post("block", `{"tenant": "other"}`), http.StatusOK, "in this process")
		if isBlockedElsewhere() {
			s.t.Error("a plain POST has reached the other process")
		}
		s.want(s.post("block", `{"tenant": "other", "fleet": true, "expires_seconds": 5}`), http.StatusOK, "in 2 processes, for 5s")
		if !isBlockedElsewhere() || f.Rules()[0].By != "on-call" {
			s.t.Errorf("the rules are %+v, and the other process has %+v", f.Rules(), other.Info().Pools)
		}
		time.Sleep(6 * time.Second)
		if isBlockedElsewhere() {
			s.t.Error("the rule has not expired")
		}
	})
}

func TestEachRuleOfTheFleetCanBeSetAndLifted(t *testing.T) {
	for _, tc := range []struct{ set, setBody, lift, liftBody string }{
		{"cap", `{"tenant": "acme", "limit": 2}`, "uncap", `{"tenant": "acme"}`},
		{"block", `{"tenant": "acme"}`, "unblock", `{"tenant": "acme"}`},
		{"pause", `{"server": "idle"}`, "resume", `{"server": "idle:1"}`},
		{"server-limit", `{"server": "db:1", "limit": 5}`, "server-limit", `{"server": "db:1", "limit": 0}`},
		{"class", `{"name": "batch", "max": 2}`, "lift", `{"id": "class//batch"}`},
	} {
		inFleet(t, func(s, _ scene, f *fakefleet.Fleet) {
			s.want(s.post(tc.set, withField(tc.setBody, `"fleet": true`)), http.StatusOK, "in 2 processes, until it is lifted")
			s.want(s.post(tc.lift, withField(tc.liftBody, `"fleet": true`)), http.StatusOK, "in 2 processes")
			s.want(s.post(tc.lift, withField(tc.liftBody, `"fleet": true`)), http.StatusOK, "Nothing to do.")
			if len(f.Rules()) != 0 {
				s.t.Errorf("after %s the rules are %v", tc.lift, f.Rules())
			}
		})
	}
}

func TestLocalActionSaysWhatTheFleetStillHolds(t *testing.T) {
	inFleet(t, func(s, _ scene, f *fakefleet.Fleet) {
		s.post("class", `{"name": "batch", "max": 2, "fleet": true}`)
		s.want(s.post("class", `{"name": "batch", "max": 9}`), http.StatusOK, "no effect yet")
		s.post("server-limit", `{"server": "db:1", "limit": 5, "fleet": true}`)
		s.want(s.post("server-limit", `{"server": "db:1", "limit": 9}`), http.StatusOK, "no effect yet")
		s.want(s.post("pause", `{"server": "idle:1"}`), http.StatusOK, "other processes may still use it")
		s.post("pause", `{"server": "idle:1", "fleet": true}`)
		s.want(s.post("resume", `{"server": "idle:1"}`), http.StatusOK, "The fleet's pause of it still holds.")
		s.want(s.post("resume", `{"server": "idle:1"}`), http.StatusBadRequest, "the pause is the fleet's")

		must.Get(f.Set(s.t.Context(), fleetrule.Rule{Kind: fleetrule.Hold, Match: fleetrule.Match{Tenant: "other"}, By: "mover"}))(s.t)
		lift := fmt.Sprintf(`{"id": %q, "fleet": true, "dry_run": true}`, f.Rules()[len(f.Rules())-1].ID)
		s.want(s.post("lift", lift), http.StatusOK, "“mover” may be moving this data")
	})
}

func TestFleetThatFailsIsNoSuccess(t *testing.T) {
	inFleet(t, func(s, _ scene, f *fakefleet.Fleet) {
		s.want(s.post("offboard", `{"tenant": "acme", "fleet": true}`), http.StatusBadRequest, "only for one process")
		s.want(s.post("block", `{"tenant": "acme", "expires_seconds": 5}`), http.StatusBadRequest, "only a fleet's lasting rule can expire")
		s.want(s.post("pause", `{"server": "db:1", "fleet": true}`), http.StatusConflict, "Do not restart the server yet")
		f.LoseEtcd()
		s.want(s.post("block", `{"tenant": "acme", "fleet": true}`), http.StatusGatewayTimeout, "etcd did not answer", "act on this process alone")
		if text := textOf(NewHandler(s.Registry)); !strings.Contains(text, "etcd did not answer") || !strings.Contains(text, "paused on-call") {
			s.t.Errorf("without etcd the page says: %s", text)
		}
		alone := newScene(s.t)
		alone.want(alone.post("block", `{"tenant": "acme", "fleet": true}`), http.StatusBadRequest, "follows no fleet's rules")
	})
}
