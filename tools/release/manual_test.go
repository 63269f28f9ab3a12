package release

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
)

// sources returns the text of the files that match the patterns, by path.
func sources(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range patterns {
		files, err := filepath.Glob(filepath.Join(root, pattern))
		must.OK(t, err)
		for _, file := range files {
			text, err := os.ReadFile(file)
			must.OK(t, err)
			texts[file] = string(text)
		}
	}
	return texts
}

func anchors(page string) (found []string) {
	for _, m := range regexp.MustCompile(`(?m)^#+ (.+)$`).FindAllStringSubmatch(page, -1) {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(m[1]), "")
		found = append(found, strings.ReplaceAll(plain, " ", "-"))
	}
	return found
}

func manual(t *testing.T) map[string]string {
	t.Helper()
	return sources(t, "*.md", "docs/*.md", "docs/*/*.md")
}

// Words are counted as by wc -w, code and tables included.
func TestThePagesForUsersStayShort(t *testing.T) {
	const limit = 10_000
	words := 0
	for _, text := range sources(t, "README.md", "docs/*.md") {
		words += len(strings.Fields(text))
	}
	if words == 0 || words > limit {
		t.Errorf("the README and docs/*.md have %d words, want 1 to %d; move lists to docs/reference and reasons to docs/design", words, limit)
	}
}

// A name counts wherever it stands, in a command too.
func TestTheManualNamesOnlyTestsThatExist(t *testing.T) {
	const name = `((?:Test|Fuzz|Benchmark)[A-Z0-9]\w*)`
	declared, named := regexp.MustCompile(`(?m)^func `+name+`\(`), regexp.MustCompile(`\b`+name)
	exists := map[string]bool{}
	for _, text := range sources(t, "*/*_test.go", "*/*/*_test.go", "*/*/*/*_test.go", "*/*/*/*/*_test.go", "*/*/*/*/*/*_test.go") {
		for _, m := range declared.FindAllStringSubmatch(text, -1) {
			exists[m[1]] = true
		}
	}
	for file, text := range manual(t) {
		for _, test := range named.FindAllString(text, -1) {
			if !exists[test] {
				t.Errorf("%s names %s, which does not exist", file, test)
			}
		}
	}
}

func TestTheManualsLinksExist(t *testing.T) {
	pages := manual(t)
	for file, text := range pages {
		for _, m := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			target := file
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(file), m[1])
			}
			if _, err := os.Stat(target); err != nil || m[2] != "" && !slices.Contains(anchors(pages[target]), m[2]) {
				t.Errorf("%s links to %s, which does not exist", file, m[0])
			}
		}
	}
}
