package release

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

var install = flag.Bool("install", false, "run TestInstall, which builds every dependency again")

// TestInstall installs the last commit as a user would, each time into an empty
// module, and runs a program on real servers.
func TestInstall(t *testing.T) {
	if !*install {
		t.Skip("make install-test runs it")
	}
	mysqld := server.Start(t, server.MySQLConfig{})
	mongod := server.Start(t, server.MongoConfig{})
	etcd := server.Start(t, server.EtcdConfig{})
	must.OK(t, mysqld.CreateAccount(t.Context(), "app", "pw", "acme"))
	must.OK(t, mongod.CreateUser(t.Context(), "app", "pw", "shop"))
	servers := []string{"DSN=" + mysqld.DSN("app", "pw", ""), "URI=" + mongod.URI("app", "pw", "shop"),
		"SERVER=" + mysqld.Addr, "ETCD=" + etcd.Addr}

	clone := t.TempDir()
	run(t, root, nil, "git", "clone", "--quiet", "--no-local", "--single-branch", ".", clone)

	// Other modules come from the usual cache, so nothing below leaves this machine.
	for _, dir := range []string{clone, clone + "/fleet", clone + "/otelpconn"} {
		run(t, dir, nil, "go", "mod", "download")
	}
	others := "file://" + run(t, root, nil, "go", "env", "GOMODCACHE") + "/cache/download"
	common := []string{"GOWORK=off", "GOSUMDB=off", "CGO_ENABLED=0",
		"GOFLAGS=-modcacherw -trimpath -buildvcs=false", "GIT_ALLOW_PROTOCOL=file"}
	gitCache := t.TempDir()
	fromGit := slices.Concat(common, []string{"GOMODCACHE=" + gitCache, "GOPROXY=" + others, "GONOPROXY=" + module,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + clone + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module})
	// A module cache has the layout of a proxy, and go has packed the zips there.
	fromZip := slices.Concat(common, []string{"GOVCS=*:off", "GONOPROXY=none",
		"GOPROXY=file://" + gitCache + "/cache/download," + others})

	for _, c := range []struct{ program, module, want string }{
		{"library", module, "mysql: acme\nmongo: 1 document\nin use: 0"},
		{"fleet", module + "/fleet", "mysql: acme\nmongo: 1 document\nin a fleet: true"},
		{"otelpconn", module + "/otelpconn", "mysql: acme\nmongo: 1 document\ncheckout spans: 2"},
	} {
		version := run(t, clone, nil, "git", "rev-parse", "HEAD")
		try := func(env []string) func(*testing.T) {
			return func(t *testing.T) {
				dir := t.TempDir()
				run(t, dir, env, "go", "mod", "init", "example.com/user")
				run(t, dir, env, "go", "get", c.module+"@"+version)
				for _, file := range []string{c.program + ".go", "query.go"} {
					text, err := os.ReadFile(filepath.Join("testdata", file))
					must.OK(t, err)
					must.OK(t, os.WriteFile(filepath.Join(dir, file), text, 0o600))
				}
				run(t, dir, env, "go", "get", ".")
				version = run(t, dir, env, "go", "list", "-m", "-f", "{{.Version}}", c.module)
				t.Log(strings.ReplaceAll(run(t, dir, env, "go", "list", "-m", module+"..."), "\n", ", "))
				if got := run(t, dir, slices.Concat(env, servers), "go", "run", "."); got != c.want {
					t.Errorf("the program printed\n%s\nwant\n%s", got, c.want)
				}
			}
		}
		if t.Run(c.program+" from git", try(fromGit)) {
			t.Run(c.program+" from a zip", try(append(fromZip, "GOMODCACHE="+t.TempDir())))
		}
	}

	t.Run("the example service builds in a module of its own", func(t *testing.T) {
		dir := t.TempDir()
		must.OK(t, os.CopyFS(dir, os.DirFS(filepath.Join(clone, "examples", "service"))))
		run(t, dir, fromGit, "go", "mod", "init", "example.com/shop")
		run(t, dir, fromGit, "go", "get", module+"@"+run(t, clone, nil, "git", "rev-parse", "HEAD"))
		run(t, dir, fromGit, "go", "get", ".")
		run(t, dir, fromGit, "go", "build", ".")
	})

	for _, dir := range []string{"fleet", "otelpconn"} {
		t.Run(dir+" builds with its own go.sum", func(t *testing.T) {
			run(t, filepath.Join(clone, dir), fromGit, "go", "build", "./...")
		})
	}
}
