package status

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pconn/pconn/internal/testing/must"
)

func TestOnlyTrustedOriginsMayAct(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		h := must.Get(New(s.Registry, Config{Authorize: anybody, TrustedOrigins: []string{" HTTPS://Admin.example:443/ "}}))(t)
		for origin, want := range map[string]int{
			"https://admin.example":      http.StatusOK,
			"http://admin.example":       http.StatusForbidden,
			"https://admin.example:8443": http.StatusForbidden,
		} {
			if w := send(h, http.MethodPost, "block", `{"user": "a"}`, "Origin", origin); w.Code != want {
				t.Errorf("%s gets %d, want %d", origin, w.Code, want)
			}
		}
	})
}

func TestMalformedOriginIsRefused(t *testing.T) {
	for _, origin := range []string{"", "admin.example", "https://*.example", "https://admin.example/debug/pconn", "https://ann:" + password + "@admin.example"} {
		_, err := New(nil, Config{TrustedOrigins: []string{origin}})
		if err == nil || !strings.Contains(err.Error(), "TrustedOrigins[0]") || strings.Contains(err.Error(), password) {
			t.Errorf("%q gives %v", origin, err)
		}
	}
}
