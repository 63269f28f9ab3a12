package bench

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/internal/testing/server"
)

var rounds = flag.Int("rounds", 1, "how often the contenders of each case take turns")

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	_ = gomysql.SetLogger(new(gomysql.NopLogger)) // It fails only for nil.
	os.Exit(server.Run(m))
}

type contender struct {
	name string
	run  func(b *testing.B)
}

// versus lets the contenders take turns, so that a drift of the machine hits all alike.
func versus(b *testing.B, name string, contenders ...contender) {
	for range *rounds {
		for _, c := range contenders {
			b.Run("case="+name+"/impl="+c.name, c.run)
		}
	}
}

// op is one unit of work.
type op func(ctx context.Context) error

// looping is a contender whose op is repeated b.N times, by so many callers in all.
func looping(name string, callers int, setUp func(b *testing.B) op) contender {
	return contender{name, func(b *testing.B) {
		do := setUp(b)
		crowd(b, callers, 20*callers, do)
		b.ReportAllocs()
		b.ResetTimer()
		crowd(b, callers, b.N, do)
		b.StopTimer()
	}}
}

// crowd splits n calls among the callers. Each has a context that can be cancelled,
// as that of a request can.
func crowd(b *testing.B, callers, n int, do op) {
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			for range (n + i) / callers {
				if err := do(ctx); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
}

func liveBytes() float64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}
