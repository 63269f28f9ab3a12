package main

import (
	"os"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
)

const page = "before\n<!-- figures:Connect -->\nstale\n<!-- end -->\nafter\n"

func TestFillWritesMediansAndRatiosOfRounds(t *testing.T) {
	res, err := readResults(strings.NewReader(`
BenchmarkConnect/case=My_SQL/impl=plain-2 1 1000 ns/op
BenchmarkConnect/case=My_SQL/impl=pconn-2 1 1500 ns/op
BenchmarkConnect/case=My_SQL/impl=plain-2 1 2500 ns/op
BenchmarkConnect/case=My_SQL/impl=pconn-2 1 9500 ns/op
BenchmarkConnect/case=My_SQL/impl=plain-2 1 4000 ns/op
BenchmarkConnect/case=My_SQL/impl=pconn-2 1 4400 ns/op
`))
	must.OK(t, err)
	got, err := fill(page, res, []string{"Connect"})
	if err != nil || !strings.HasPrefix(got, "before\n") || strings.Contains(got, "stale") ||
		!strings.HasSuffix(got, "| My SQL | 2.50 | 4.40 | 1.50 |\n<!-- end -->\nafter\n") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestATableThatWasNotMeasuredStays(t *testing.T) {
	if got, err := fill(page, new(results), []string{"Keys"}); got != page || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestEachTableHasAPassAndAPlaceOnThePage(t *testing.T) {
	page, err := os.ReadFile("../../" + pageFile)
	must.OK(t, err)
	for name := range tables {
		if !strings.Contains(string(page), "<!-- figures:"+name+" -->") || passes[name] == "" {
			t.Errorf("table %s lacks one", name)
		}
	}
}

func TestAMissingFigureIsAnError(t *testing.T) {
	res, err := readResults(strings.NewReader("BenchmarkConnect/case=x/impl=plain-2 1 1000 ns/op\n"))
	must.OK(t, err)
	if _, err := fill(page, res, []string{"Connect"}); err == nil {
		t.Error("no error")
	}
}
