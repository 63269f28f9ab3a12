// Command report runs the benchmarks, prints benchstat's comparison, and writes the
// figures into docs/design/benchmarks.md and its charts. Run it from bench/, on an idle
// machine. Its arguments name the tables to measure, by default all.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	rawFile  = "results.txt"
	pageFile = "../docs/design/benchmarks.md"
)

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
	var failures error
	if !*reuse {
		// A table that fails must not cost the figures of the others.
		names, failures = measure(names)
	}
	if len(names) > 0 {
		failures = errors.Join(failures, report(names))
	}
	if failures != nil {
		log.Fatal(failures)
	}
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
