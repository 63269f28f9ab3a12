package release

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
)

const (
	module = "github.com/pconn/pconn"
	root   = "../.."
)

// run returns the standard output of a command that must succeed.
func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func TestPackagesLinkOnlyTheModulesTheyNeed(t *testing.T) {
	for pkg, want := range map[string][]string{
		"pool":            nil,
		"scope":           nil,
		"status":          nil,
		"drivers/sqlpool": nil,
		"drivers/mysql":   {"filippo.io/edwards25519", "github.com/go-sql-driver/mysql"},
	} {
		for _, goos := range []string{"linux", "darwin", "windows"} {
			got := strings.Fields(run(t, root, []string{"GOOS=" + goos, "GOARCH=amd64"},
				"go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", "./"+pkg))
			slices.Sort(got)
			if got = slices.Compact(got); !slices.Equal(got, want) {
				t.Errorf("on %s, %s links %v, want %v", goos, pkg, got, want)
			}
		}
	}
}

// Users would inherit a requirement on these, and go ignores a replace in a
// module that it installs.
func TestPublishedModulesAreLeanAndReplaceNothing(t *testing.T) {
	for file, banned := range map[string][]string{
		"go.mod":           {"replace", "etcd", "gorm", "jackc", "golangci", "x/exp", "x/tools", "opentelemetry"},
		"fleet/go.mod":     {"replace"},
		"otelpconn/go.mod": {"replace"},
	} {
		text, err := os.ReadFile(root + "/" + file)
		must.OK(t, err)
		for _, word := range banned {
			if strings.Contains(string(text), word) {
				t.Errorf("%s has %q", file, word)
			}
		}
	}
}
