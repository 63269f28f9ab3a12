package status

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func TestAdviceAgreesWithItselfAndNamesItsButtons(t *testing.T) {
	for _, tc := range []struct {
		name        string
		play        func(scene)
		buttons     []string
		says, never string
	}{
		{"a hog among small holders", func(s scene) {
			s.hold(8, "hog@db")
			s.hold(1, "a@db")
			s.hold(2, "b@db")
		}, []string{"Cap hog at 4", "Change budget"}, "Limit the largest holder", "Cap a "},
		{"a hog that is also at its MaxOpen", func(s scene) {
			s.call(s.t.Context(), 12, "hog@db", fake{}, pool.Options{MaxOpen: 8})
			s.hold(3, "a@db")
		}, []string{"Cap hog at 4", "Change budget"}, "Leave this limit as it is", "Raise this pool's MaxOpen"},
		{"a hog whose cap has yet to act", func(s scene) {
			s.hold(10, "hog@db")
			s.hold(1, "a@db")
			must.OK(s.t, s.Cap(pool.Match{Server: "db", User: "hog"}, 2))
		}, []string{"Change budget"}, "capped at 2 already", "Limit the largest holder"},
		{"a hog with no name of its own", func(s scene) {
			s.hold(8, "app@db")
			s.hold(3, "app@db/acme")
		}, []string{"Change budget"}, "No match selects the largest holder alone", "Limit the largest holder"},
		{"a crowd of equals", func(s scene) {
			for i := range 6 {
				s.hold(2, fmt.Sprintf("user%d@db", i))
			}
		}, []string{"Change budget"}, "a cap would not help", "Limit the largest holder"},
		{"a cap, with room in the budget", func(s scene) {
			must.OK(s.t, s.Cap(pool.Match{User: "a"}, 2))
			s.hold(3, "a@db")
		}, []string{"Change the cap on a"}, "raise it", "Leave"},
		{"equal hogs, between the requests of a quiet tenant", func(s scene) {
			must.OK(s.t, s.SetHeadroom(2))
			s.hold(4, "app@db/a")
			s.hold(4, "app@db/b")
			s.idle(1, "app@db/quiet")
			s.hold(1, "app@db/a")
		}, []string{"Cap a at 2", "Change budget"}, "Limit the largest holder", "would not help"},
		{"a budget that is full but for a reserve", func(s scene) {
			must.OK(s.t, s.SetClass("probe", pool.Class{Reserved: 1}))
			s.hold(10, "hog@db")
		}, []string{"Cap hog at 4", "Change budget", "Change the class probe"}, "lower their Reserved", "raise its Max"},
		{"a class", func(s scene) {
			must.OK(s.t, s.SetClass("batch", pool.Class{Max: 2}))
			s.call(s.t.Context(), 3, "a@db", fake{}, pool.Options{Class: "batch"})
		}, []string{"Change the class batch"}, "raise its Max", "Leave"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t)
				tc.play(s)
				var all string
				var labels []string
				for _, p := range s.report().Problems {
					all += p.ButtonAdvice()
					for _, b := range p.Buttons() {
						labels = append(labels, b.Label)
						if !strings.Contains(p.ButtonAdvice(), b.Label) {
							t.Errorf("the advice does not name the button %q: %s", b.Label, p.ButtonAdvice())
						}
					}
				}
				if !slices.Equal(labels, tc.buttons) {
					t.Errorf("the buttons are %q, want %q", labels, tc.buttons)
				}
				if !strings.Contains(all, tc.says) || strings.Contains(all, tc.never) || strings.Contains(all, "Registry.") {
					t.Errorf("the advice is: %s", all)
				}
			})
		})
	}
}
