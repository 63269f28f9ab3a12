// Command report runs the benchmarks, prints benchstat's comparison, and writes the
// figures into docs/design/benchmarks.md and its charts. Run it from bench/, on an idle
// machine. Its arguments name the tables to measure, by default all.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	rawFile  = "results.txt"
	pageFile = "../docs/design/benchmarks.md"
)

// passes has the folder and the arguments of go test for each table. Short turns, and many,
// cancel out the most drift.
var passes = map[string]string{
	"Checkout":         ". -benchtime 30ms -rounds 30",
	"Keys":             ". -benchtime 50ms -rounds 6",
	"Waiters":          ". -benchtime 100ms -rounds 6",
	"Bystanders":       ". -benchtime 1x -rounds 6",
	"WaitingKeys":      ". -benchtime 1x -rounds 9",
	"Connect":          ". -benchtime 50ms -rounds 20",
	"MySQLQuery":       ". -benchtime 50ms -rounds 40",
	"MongoQuery":       ". -benchtime 50ms -rounds 20",
	"Prepared":         ". -benchtime 100ms -rounds 15",
	"KeyMemory":        ". -benchtime 1x -rounds 3",
	"Churn":            ". -benchtime 1x",
	"InfoLock":         ". -benchtime 1x -rounds 3",
	"ThousandConnects": ". -benchtime 1x",
	"Tenants":          ". -benchtime 1x -rounds 3",
	"Harm":             ". -benchtime 1x",
	"Load":             ". -benchtime 1x",
	"Overload":         ". -benchtime 1x",
	"TenantCount":      ". -benchtime 1x -rounds 3",
	"Moves":            ". -benchtime 1x -rounds 6",
	"RoutedKeys":       ". -benchtime 100000x -rounds 9",
	"MongoTenants":     ". -benchtime 150ms -rounds 16",
	"MongoOverload":    ". -benchtime 1x",
	"Failover":         ". -benchtime 1x",
	"FanOut":           "../scope -benchtime 1x -count 3",
	"Scan":             "../drivers/mysql/internal/scan -benchtime 100ms -count 6",
}

func main() {
	reuse := flag.Bool("reuse", false, "report on the last run instead of making a new one")
	flag.Parse()
	log.SetFlags(0)
	all, names := slices.Sorted(maps.Keys(passes)), flag.Args()
	for _, name := range names {
		if passes[name] == "" {
			log.Fatalf("there is no table %q; use one of %s", name, strings.Join(all, ", "))
		}
	}
	if len(names) == 0 {
		names = all
	}
	if !*reuse {
		if err := measure(names); err != nil {
			log.Fatal(err)
		}
	}
	if err := report(names); err != nil {
		log.Fatal(err)
	}
}

func measure(names []string) error {
	var raw bytes.Buffer
	for _, name := range names {
		dir, args, _ := strings.Cut(passes[name], " ")
		pattern := "^Benchmark" + name + "$"
		if name == "Harm" {
			pattern = "^BenchmarkHarm" // Each row is a benchmark.
		}
		cmd := exec.Command("go", strings.Fields("test -C "+dir+" -run ^$ -bench "+pattern+" "+args)...)
		cmd.Stdout, cmd.Stderr = io.MultiWriter(&raw, os.Stdout), os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("table %s: %w", name, err)
		}
		// The testing package numbers repeated names; benchstat needs them equal.
		if err := os.WriteFile(rawFile, regexp.MustCompile(`#\d+`).ReplaceAll(raw.Bytes(), nil), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func report(names []string) error {
	benchstat := exec.Command("go", "tool", "benchstat", "-table", ".name", "-row", "/case", "-col", "/impl", "-filter", `-/impl:""`, rawFile)
	benchstat.Stdout, benchstat.Stderr = os.Stdout, os.Stderr
	if err := benchstat.Run(); err != nil {
		return fmt.Errorf("benchstat: %w", err)
	}
	raw, err := os.ReadFile(rawFile)
	if err != nil {
		return err
	}
	res, err := readResults(bytes.NewReader(raw))
	if err != nil {
		return err
	}
	page, err := os.ReadFile(pageFile)
	if err != nil {
		return err
	}
	filled, err := fill(string(page), res, names)
	if err != nil {
		return err
	}
	for _, name := range names {
		if c, ok := charts[name]; ok {
			if err := os.WriteFile(filepath.Join(filepath.Dir(pageFile), c.file), []byte(c.draw(name, res)), 0o644); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(pageFile, []byte(filled), 0o644)
}
