package mongo

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
)

func TestOneFileAloneImportsTheDriversUnstablePackages(t *testing.T) {
	own, _ := filepath.Glob("*.go")
	inner, _ := filepath.Glob("internal/*/*.go")
	var got []string
	for _, file := range append(own, inner...) {
		text, err := os.ReadFile(file)
		must.OK(t, err)
		if !strings.HasSuffix(file, "_test.go") && strings.Contains(string(text), "mongo-driver/v2/x/") {
			got = append(got, file)
		}
	}
	if !slices.Equal(got, []string{filepath.FromSlash("internal/shim/login.go")}) {
		t.Errorf("got %v, want the shim's login.go", got)
	}
}
