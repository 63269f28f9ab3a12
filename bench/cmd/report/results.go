package main

import (
	"io"
	"slices"
	"strings"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

// results holds the samples of one run, in the order in which they were taken.
type results struct {
	cpu, procs string
	cases      map[string][]string // by benchmark
	samples    map[series][]float64
}

type series struct{ benchmark, row, impl, unit string }

func readResults(r io.Reader) (*results, error) {
	res := &results{cases: map[string][]string{}, samples: map[series][]float64{}}
	reader := benchfmt.NewReader(r, rawFile)
	for reader.Scan() {
		if result, ok := reader.Result().(*benchfmt.Result); ok {
			res.add(result)
		}
	}
	return res, reader.Err()
}

func (res *results) add(result *benchfmt.Result) {
	base, parts := result.Name.Parts()
	s := series{benchmark: string(base), row: "all", impl: "pconn"}
	if strings.HasPrefix(s.benchmark, "Harm") {
		s.benchmark = "Harm"
	}
	for _, p := range parts {
		if procs, ok := strings.CutPrefix(string(p), "-"); ok {
			res.procs = procs
		} else if impl, ok := strings.CutPrefix(string(p), "/impl="); ok {
			s.impl = impl
		} else {
			s.row = strings.ReplaceAll(strings.TrimPrefix(string(p[1:]), "case="), "_", " ")
		}
	}
	if !slices.Contains(res.cases[s.benchmark], s.row) {
		res.cases[s.benchmark] = append(res.cases[s.benchmark], s.row)
	}
	res.cpu = result.GetConfig("cpu")
	for _, v := range result.Values {
		s.unit = v.Unit
		res.samples[s] = append(res.samples[s], v.Value)
	}
}

// median is benchstat's summary of a sample.
func median(values []float64) benchmath.Summary {
	return benchmath.AssumeNothing.Summary(benchmath.NewSample(slices.Clone(values), &benchmath.DefaultThresholds), 0.95)
}

// ratios divides two series round by round.
func ratios(top, bottom []float64) []float64 {
	out := make([]float64, min(len(top), len(bottom)))
	for i := range out {
		out[i] = top[i] / bottom[i]
	}
	return out
}
