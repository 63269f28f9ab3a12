package safelog_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/safelog"
)

func TestEachMessageIsLimitedAndSaysWhatItDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		queue := safelog.New(slog.New(slog.NewTextHandler(&out, nil)))
		log := queue.Logger()
		for range 25 {
			log.Warn("loud")
		}
		log.With("pool", "a").WithGroup("g").Warn("rare", "n", 1)
		log.Debug("below the level")
		time.Sleep(time.Minute)
		log.Warn("loud")
		queue.Flush(t.Context())

		for part, want := range map[string]int{"msg=loud": 11, "suppressed=15": 1, "msg=rare pool=a g.n=1": 1, "below": 0} {
			if got := strings.Count(out.String(), part); got != want {
				t.Errorf("%q is there %d times, want %d", part, got, want)
			}
		}
	})
}
