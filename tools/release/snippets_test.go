package release

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
)

// snippet is a go block of a Markdown file. CONTRIBUTING.md has the convention.
type snippet struct {
	file string
	line int
	code string
}

var goBlock = regexp.MustCompile("(?ms)^[ \t]*```go(?:lang)?\\b[^\n]*\n(.*?)^[ \t]*```")

func findSnippets(file, text string) (found []snippet) {
	for _, m := range goBlock.FindAllStringSubmatchIndex(text, -1) {
		found = append(found, snippet{file, 1 + strings.Count(text[:m[2]], "\n"), text[m[2]:m[3]]})
	}
	return found
}

func TestSnippetsCompile(t *testing.T) {
	var snippets []snippet
	must.OK(t, fs.WalkDir(os.DirFS(root), ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && file != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || path.Ext(file) != ".md" {
			return err
		}
		text, err := os.ReadFile(filepath.Join(root, file))
		snippets = append(snippets, findSnippets(file, string(text))...)
		return err
	}))
	if len(snippets) == 0 {
		t.Fatal("no snippet was found")
	}
	t.Logf("%d snippets", len(snippets))
	for _, problem := range compile(t, snippets) {
		t.Error(problem)
	}
}

func TestBrokenSnippetsAreReportedAtTheirLines(t *testing.T) {
	page := strings.ReplaceAll(`~go
unused, status := reg.Info(), time.Now()
fmt.Println(status.Unix())
~
- An item:
  ~go
  import "os"

  reg.NoSuchMethod(os.Args)
  ~
~go
package main

func main() { fmt.Println() }
~
~go
if {
~
`, "~", "```")
	problems := strings.Join(compile(t, findSnippets("page.md", page)), "\n")
	got := slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`page\.md:\d+`).FindAllString(problems, -1))))
	if want := []string{"page.md:14", "page.md:17", "page.md:9"}; !slices.Equal(got, want) {
		t.Errorf("problems at %v, want %v:\n%s", got, want, problems)
	}
}

// compile builds each snippet as a package of its own, laid over a module that
// requires all that it imports, and returns the compiler's complaints.
func compile(t *testing.T, snippets []snippet) (problems []string) {
	known, modules, tmp := knownPackages(t), readModules(t), t.TempDir()
	overlay, packages := map[string]string{}, map[string][]string{}
	for i, s := range snippets {
		source, imports := s.source(known)
		at := slices.IndexFunc(modules, func(m goModule) bool { return m.provides(imports) })
		if at < 0 {
			problems = append(problems, fmt.Sprintf("%s:%d: no module has all of %v for a user", s.file, s.line, imports))
			continue
		}
		dir, name := modules[at].dir, fmt.Sprint("snippet", i)
		file := filepath.Join(tmp, name+".go")
		must.OK(t, os.WriteFile(file, []byte(source), 0o600))
		overlay[filepath.Join(dir, name, "snippet.go")] = file
		packages[dir] = append(packages[dir], "./"+name)
	}
	text, err := json.Marshal(struct{ Replace map[string]string }{overlay})
	must.OK(t, err)
	overlayFile := filepath.Join(tmp, "overlay.json")
	must.OK(t, os.WriteFile(overlayFile, text, 0o600))

	harmless := regexp.MustCompile(`^# |^go: downloading |declared and not used`)
	for dir, names := range packages {
		args := []string{"-C", dir, "build", "-overlay", overlayFile, "-gcflags=-e", "-o", os.DevNull}
		out, err := exec.CommandContext(t.Context(), "go", append(args, names...)...).CombinedOutput()
		if len(out) == 0 {
			must.OK(t, err)
		}
		for line := range strings.Lines(string(out)) {
			if !harmless.MatchString(line) {
				problems = append(problems, strings.TrimSpace(line))
			}
		}
	}
	return problems
}

// The names are declared a block further out, so that a snippet can declare them again.
const (
	bodyImports = `import (_context "context"; _sql "database/sql"; _pool "` + module + `/pool")`
	bodyOpening = `func _(ctx _context.Context, dsn, uri string, reg *_pool.Registry, db *_sql.DB) error { {`
)

// source returns the snippet as a Go file, and what that imports. The compiler
// reports syntax errors, so the parser's are ignored.
func (s snippet) source(known map[string]string) (source string, imports []string) {
	at := func(offset int) string {
		return fmt.Sprintf("\n//line %s:%d\n", s.file, s.line+strings.Count(s.code[:offset], "\n"))
	}
	whole, err := parser.ParseFile(token.NewFileSet(), "", s.code, parser.ImportsOnly)
	if err == nil {
		return at(0) + s.code, importPaths(whole)
	}

	const clause = "package snippet\n"
	head, _ := parser.ParseFile(token.NewFileSet(), "", clause+s.code, parser.ImportsOnly)
	split := 0
	if n := len(head.Decls); n > 0 {
		split = min(len(s.code), int(head.Decls[n-1].End()-head.FileStart)-len(clause))
	}
	rest := bodyImports + at(0) + s.code[:split] + "\n" + bodyOpening + at(split) + s.code[split:] + "}; return nil }\n"
	file, _ := parser.ParseFile(token.NewFileSet(), "", clause+rest, 0)

	imports, source = importPaths(file), clause
	for _, name := range undeclaredPackages(file) {
		if pkg, ok := known[name]; ok {
			imports, source = append(imports, pkg), source+fmt.Sprintf("import %q\n", pkg)
		}
	}
	return source + rest, imports
}

func importPaths(file *ast.File) (paths []string) {
	for _, spec := range file.Imports {
		paths = append(paths, strings.Trim(spec.Path.Value, `"`))
	}
	return paths
}

var majorVersion = regexp.MustCompile(`/v\d+$`)

func packageName(pkg string) string { return path.Base(majorVersion.ReplaceAllString(pkg, "")) }

// undeclaredPackages returns each x of an x.Y that is neither declared nor imported.
func undeclaredPackages(file *ast.File) (names []string) {
	seen := map[string]bool{}
	for i, pkg := range importPaths(file) {
		if name := file.Imports[i].Name; name != nil {
			seen[name.Name] = true
		} else {
			seen[packageName(pkg)] = true
		}
	}
	for node := range ast.Preorder(file) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if x, ok := selector.X.(*ast.Ident); ok && x.Obj == nil && !seen[x.Name] {
				seen[x.Name] = true
				names = append(names, x.Name)
			}
		}
	}
	return names
}

// knownPackages maps names to pconn's packages and the standard library's. Of two
// with one name, the later wins: pconn's metrics over the runtime's.
func knownPackages(t *testing.T) map[string]string {
	known := map[string]string{"fleet": module + "/fleet", "otelpconn": module + "/otelpconn"}
	for _, pattern := range []string{"std", "./..."} {
		for pkg := range strings.FieldsSeq(run(t, root, nil, "go", "list", "-e", pattern)) {
			if !strings.Contains(pkg, "internal") && !strings.HasPrefix(pkg, "vendor/") && !strings.Contains(pkg, "/examples") {
				known[packageName(pkg)] = pkg
			}
		}
	}
	return known
}

type goModule struct {
	dir     string
	Module  struct{ Path string }
	Require []struct{ Path string }
}

func readModules(t *testing.T) (modules []goModule) {
	for _, dir := range []string{".", "fleet", "otelpconn", "compat"} {
		dir, err := filepath.Abs(filepath.Join(root, dir))
		must.OK(t, err)
		m := goModule{dir: dir}
		must.OK(t, json.Unmarshal([]byte(run(t, dir, nil, "go", "mod", "edit", "-json")), &m))
		modules = append(modules, m)
	}
	return modules
}

func (m goModule) provides(imports []string) bool {
	return !slices.ContainsFunc(imports, func(pkg string) bool {
		within := func(r struct{ Path string }) bool { return strings.HasPrefix(pkg+"/", r.Path+"/") }
		switch first, _, _ := strings.Cut(pkg, "/"); {
		case strings.Contains(pkg, "/internal/"):
			return true
		case pkg == module+"/fleet", pkg == module+"/otelpconn":
			return pkg != m.Module.Path
		case !strings.Contains(first, "."), strings.HasPrefix(pkg, module+"/"):
			return false
		}
		return !slices.ContainsFunc(m.Require, within)
	})
}
