package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// passes has the folder and the flags for each table. Short turns, and many,
// cancel out the most drift.
var passes = map[string]string{
	"Checkout":         ". -test.benchtime 30ms -rounds 24",
	"Keys":             ". -test.benchtime 50ms -rounds 6",
	"Waiters":          ". -test.benchtime 100ms -rounds 6",
	"Bystanders":       ". -test.benchtime 1x -rounds 6",
	"WaitingKeys":      ". -test.benchtime 1x -rounds 6",
	"Connect":          ". -test.benchtime 50ms -rounds 20",
	"MySQLQuery":       ". -test.benchtime 50ms -rounds 20",
	"MongoQuery":       ". -test.benchtime 50ms -rounds 12",
	"Prepared":         ". -test.benchtime 100ms -rounds 9",
	"KeyMemory":        ". -test.benchtime 1x -rounds 3",
	"Churn":            ". -test.benchtime 1x",
	"InfoLock":         ". -test.benchtime 1x -rounds 3",
	"ThousandConnects": ". -test.benchtime 1x",
	"Tenants":          ". -test.benchtime 1x -rounds 3",
	"Harm":             ". -test.benchtime 1x",
	"Load":             ". -test.benchtime 1x",
	"Overload":         ". -test.benchtime 1x",
	"TenantCount":      ". -test.benchtime 1x -rounds 3",
	"Moves":            ". -test.benchtime 1x -rounds 6",
	"Router":           ". -test.benchtime 2000x -rounds 9",
	"Neighbours":       ". -test.benchtime 1x",
	"LargestTenant":    ". -test.benchtime 1x",
	"Relocation":       ". -test.benchtime 1x",
	"BusyFailover":     ". -test.benchtime 1x",
	"RoutedKeys":       ". -test.benchtime 100000x -rounds 6",
	"MongoTenants":     ". -test.benchtime 100ms -rounds 9",
	"MongoOverload":    ". -test.benchtime 1x",
	"Failover":         ". -test.benchtime 1x",
	"FanOut":           "../scope -test.benchtime 1x -test.count 3",
}

// The testing package numbers repeated names, and benchstat needs them equal.
var repeatNumber = regexp.MustCompile(`#\d+`)

// measure runs the tables' benchmarks into rawFile, and returns the names of those that passed.
func measure(names []string) (measured []string, failures error) {
	programs, err := os.MkdirTemp("", "bench-")
	if err != nil {
		return nil, err
	}
	defer func() { failures = errors.Join(failures, os.RemoveAll(programs)) }()

	var raw []byte
	for _, name := range names {
		began := time.Now()
		output, err := runPass(name, programs)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("table %s keeps its old figures: %w", name, err))
			continue
		}
		log.Printf("%s took %s", name, time.Since(began).Round(time.Second))
		raw = append(raw, repeatNumber.ReplaceAll(output, nil)...)
		if err := os.WriteFile(rawFile, raw, 0o644); err != nil {
			return nil, err
		}
		measured = append(measured, name)
	}
	return measured, failures
}

// runPass returns the output of one table's benchmarks. It builds each folder's test program
// only once, and keeps it in programs.
func runPass(name, programs string) ([]byte, error) {
	dir, flags, _ := strings.Cut(passes[name], " ")
	program := filepath.Join(programs, filepath.Base(dir)+".test")
	if _, err := os.Stat(program); err != nil {
		if output, err := exec.Command("go", "test", "-C", dir, "-c", "-o", program).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%w\n%s", err, output)
		}
	}

	pattern := "^Benchmark" + name + "$"
	if name == "Harm" {
		pattern = "^BenchmarkHarm" // Each row is a benchmark.
	}
	var output bytes.Buffer
	cmd := exec.Command(program, strings.Fields("-test.run ^$ -test.bench "+pattern+" "+flags)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, io.MultiWriter(&output, os.Stdout), os.Stderr
	err := cmd.Run()
	return output.Bytes(), err
}
