package tlsfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
)

// install copies a file, and keeps the time of the copy fixed.
func install(t *testing.T, to File, from, comment string) {
	t.Helper()
	pem, err := os.ReadFile(from)
	fixed := time.Unix(1e9, 0)
	err = errors.Join(err, os.WriteFile(to.Path, append(pem, comment...), 0o600), os.Chtimes(to.Path, fixed, fixed))
	must.OK(t, err)
}

func TestRootsAreParsedOncePerVersion(t *testing.T) {
	first, second := cert.NewCA(t), cert.NewCA(t)
	f := File{"ssl-ca", filepath.Join(t.TempDir(), "ca.pem")}
	install(t, f, first.File, "")
	original, _ := Roots(File{"tlsCAFile", first.File})
	if copied, err := Roots(f); err != nil || copied != original || !copied.Equal(first.Pool()) {
		t.Errorf("equal contents were parsed twice, or wrongly: %v", err)
	}
	install(t, f, second.File, "")
	if renewed, err := Roots(f); err != nil || !renewed.Equal(second.Pool()) {
		t.Errorf("a renewal went unseen: %v", err)
	}
}

func TestKeyPairsAreParsedOncePerVersion(t *testing.T) {
	ca := cert.NewCA(t)
	f := File{"tlsCertificateKeyFile", filepath.Join(t.TempDir(), "both.pem")}
	for _, name := range []string{"alice", "bob"} {
		install(t, f, ca.Client(t, name).BothFile, "")
		pair, err := KeyPair(f, f)
		must.OK(t, err)
		if again, _ := KeyPair(f, f); again.Leaf != pair.Leaf || pair.Leaf.Subject.CommonName != name {
			t.Errorf("%s was parsed twice, or is %s", name, pair.Leaf.Subject)
		}
	}
	_, err := KeyPair(File{"ssl-cert", f.Path}, File{"ssl-key", ca.Client(t, "eve").KeyFile})
	if !strings.Contains(fmt.Sprint(err), "ssl-cert and ssl-key must be") {
		t.Errorf("a known certificate with another's key: %v", err)
	}
}

func TestOldVersionsAreForgotten(t *testing.T) {
	ca := cert.NewCA(t)
	f := File{"ssl-ca", filepath.Join(t.TempDir(), "ca.pem")}
	for i := range 2 * maxVersions {
		install(t, f, ca.File, fmt.Sprint(i))
		if _, err := Roots(f); err != nil {
			t.Fatal(err)
		}
	}
	if n := len(roots.parsed); n != maxVersions {
		t.Errorf("%d versions are kept, want %d", n, maxVersions)
	}
}

func TestErrorsNameTheOptionAndNotThePath(t *testing.T) {
	for path, cause := range map[string]string{"/zq/zq": "cannot read", ".": "regular file", "tlsfile.go": "must be PEM"} {
		for _, option := range []string{"ssl-ca", "tlsCAFile"} {
			_, err := Roots(File{option, path})
			if text := fmt.Sprint(err); !strings.Contains(text, cause) || !strings.Contains(text, option) || strings.Contains(text, "zq") {
				t.Errorf("%s=%s: %v; want %q", option, path, err, cause)
			}
		}
	}
}
