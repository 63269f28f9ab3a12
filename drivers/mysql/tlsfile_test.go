package mysql_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
)

func TestSourcesDoNotEachHoldTheirBundle(t *testing.T) {
	var bundle []byte
	for range 120 { // as many as a cloud's
		bundle = append(bundle, must.Get(os.ReadFile(cert.NewCA(t).File))(t)...)
	}
	path := filepath.Join(t.TempDir(), "bundle.pem")
	if err := os.WriteFile(path, bundle, 0o600); err != nil {
		t.Fatal(err)
	}
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	sources := make([]*mysql.Source, 300)
	before := heap()
	for i := range sources {
		sources[i] = must.Get(mysql.New(mysql.Config{DSN: fmt.Sprintf("app:pw@tcp(127.0.0.1:1)/t%d?ssl-ca=%s", i, path)}))(t)
	}
	each := (heap() - before) / len(sources)
	t.Logf("%d bytes a source", each)
	if each > 10_000 {
		t.Errorf("a source takes %d bytes, want under 10 KB", each)
	}
	runtime.KeepAlive(sources)
}
