package metrics

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

var update = flag.Bool("update", false, "record the metrics in testdata/api.txt")

func exposition(t *testing.T, c prometheus.Collector) *bytes.Buffer {
	t.Helper()
	reg := prometheus.NewPedanticRegistry()
	reg.MustRegister(c)
	var text bytes.Buffer
	for _, family := range must.Get(reg.Gather())(t) {
		must.Get(expfmt.MetricFamilyToText(&text, family))(t)
	}
	return &text
}

// Users' dashboards and alerts depend on each line of the record. One may be added,
// but none changed.
func TestNamesTypesAndLabelsAreAsRecorded(t *testing.T) {
	var got strings.Builder
	for line := range strings.Lines(exposition(t, everything(t)).String()) {
		switch {
		case strings.HasPrefix(line, "# TYPE"):
			got.WriteString(line)
		case !strings.HasPrefix(line, "#"):
			fmt.Fprintln(&got, line[:strings.LastIndex(line, " ")])
		}
	}
	const path = "testdata/api.txt"
	if *update {
		must.OK(t, os.WriteFile(path, []byte(got.String()), 0o644))
	}
	if got.String() != string(must.Get(os.ReadFile(path))(t)) {
		t.Errorf("the metrics differ from %s; if you only added some, run with -update:\n%s", path, &got)
	}
}

func TestLint(t *testing.T) {
	for _, problem := range must.Get(testutil.CollectAndLint(everything(t)))(t) {
		t.Error(problem)
	}
	checkWithPromtool(t, everything(t))
}

func checkWithPromtool(t *testing.T, c prometheus.Collector) {
	t.Run("promtool", func(t *testing.T) {
		cmd := exec.Command(server.Program(t, "promtool"), "check", "metrics")
		cmd.Stdin = exposition(t, c)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	})
}

func TestAlertRules(t *testing.T) {
	if out, err := exec.Command(server.Program(t, "promtool"), "test", "rules", "alerts_test.yml").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func find(t *testing.T, path, pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(must.Get(os.ReadFile(path))(t)), -1) {
		found = append(found, match[1])
	}
	return found
}

const manual, reference = "../docs/operating.md", "../docs/reference/metrics.md"

func TestEachAlertHasACaseAndARowInTheManual(t *testing.T) {
	alerts := find(t, "alerts.yml", `- alert: (\w+)`)
	if len(alerts) == 0 {
		t.Fatal("found no alerts")
	}
	if firing := slices.Compact(find(t, "alerts_test.yml", `- alertname: (\w+)`)); !slices.Equal(firing, alerts) {
		t.Errorf("the cases fire %q, want %q", firing, alerts)
	}
	if explained := find(t, reference, "(?m)^\\| `(Pconn\\w+)`"); !slices.Equal(explained, alerts) {
		t.Errorf("the manual explains %q, want %q", explained, alerts)
	}
}

// The rules' cases make up their own series, so they would not notice a wrong name.
func TestRulesAndManualAgreeWithTheCollector(t *testing.T) {
	exists := map[string]bool{}
	documented := find(t, reference, "`(\\w+)`")
	for _, s := range scrape(t, everything(t)) {
		name := string(s.Metric[model.MetricNameLabel])
		family := regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(name, "")
		exists[name], exists[family] = true, true
		for _, word := range []string{family, string(s.Metric["reason"])} {
			if word != "" && !slices.Contains(documented, word) {
				t.Errorf("the manual has no row for %s", word)
			}
		}
	}
	for _, path := range []string{"alerts.yml", "dashboard.json", manual, reference} {
		for _, name := range find(t, path, `\b(pconn_\w+)`) {
			if !exists[name] {
				t.Errorf("%s names %s, which is no metric", path, name)
			}
		}
	}
}
