package main

import (
	"fmt"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const seconds = "sec/op"

// column shows one contender's figure or, if over is set, its ratio to another's.
type column struct {
	head       string
	impl, over string
	unit       string
	scale      float64
}

func ns(head, impl string) column           { return column{head + ", ns", impl, "", seconds, 1e9} }
func us(head, impl string) column           { return column{head + ", µs", impl, "", seconds, 1e6} }
func ms(head, impl string) column           { return column{head + ", ms", impl, "", seconds, 1e3} }
func figure(head, impl, unit string) column { return column{head, impl, "", unit, 1} }
func ratio(head, impl, over string) column  { return column{head, impl, over, seconds, 1} }

// tables are by benchmark. The first column's head is the name of the rows.
var tables = map[string][]column{
	"Harm": {{head: "Situation"}, figure("Plain", "plain", "harm"), figure("pconn", "pconn", "harm")},
	"Tenants": {
		{head: "Tenants"}, figure("`database/sql`, errors", "plain", "errors"), figure("Semaphore, errors", "semaphore", "errors"),
		figure("pconn, errors", "pconn", "errors"), ms("Semaphore", "semaphore"), ms("pconn", "pconn"),
		ratio("pconn's speed-up", "semaphore", "pconn"), figure("pconn's dials per request", "pconn", "dials/request"),
	},
	"Load": {
		{head: "Offered load ÷ capacity"}, figure("`database/sql`", "plain", "served"), figure("puddle", "puddle", "served"), figure("pconn", "pconn", "served"),
		figure("`database/sql`, callers hang up", "plain-hang-up", "served"), figure("pconn, callers hang up", "pconn-hang-up", "served"),
	},
	"Overload": {{head: "Situation"}, figure("`database/sql`", "plain", "figure"), figure("pconn", "pconn", "figure")},
	"TenantCount": {
		{head: "Tenants"}, us("`USE` by hand", "USE"), ratio("A dial per request", "USE", "dial"), ratio("pconn", "USE", "pconn"),
		ratio("With `reuse=databases`", "USE", "reuse"),
	},
	"Bystanders":  {{head: "Situation"}, us("Without", "plain"), us("With", "pconn"), ratio("Ratio", "pconn", "plain")},
	"WaitingKeys": {{head: "Waiting in"}, us("10 keys", "few"), us("10,000 keys", "many"), ratio("Ratio", "many", "few")},
	"Checkout": {
		{head: "Load"}, ns("Channel", "channel"), ns("`database/sql`", "sql"), ns("puddle", "puddle"), ns("pconn", "pconn"),
		ratio("pconn ÷ puddle", "pconn", "puddle"), figure("pconn's allocations", "pconn", "allocs/op"),
	},
	"Keys": {
		{head: "Live keys"}, ns("A key alone", "alone"), ratio("One among them", "among", "alone"), ratio("Each in turn", "all", "alone"),
		ratio("Each in turn, on puddle", "puddle-all", "puddle-alone"), us("Each reclaims a slot", "reclaiming"),
	},
	"KeyMemory": {{head: "Idle keys"}, figure("Bytes each, with one connection", "pconn", "B/key")},
	"Waiters":   {{head: "Waiters"}, ns("Hand-off", "pconn"), figure("Bytes each, with its goroutine", "pconn", "B/waiter")},
	"Churn":     {{head: "Come and gone"}, figure("Bytes left", "pconn", "B-at-once")},
	"InfoLock":  {{head: "Registry"}, {"Longest lock wait during a scrape, µs", "pconn", "", "sec-held", 1e6}},
	"Connect":   {{head: "Database"}, us("Bare ping", "plain"), us("`Connect` and `Close`", "pconn"), ratio("Ratio", "pconn", "plain")},
	"MySQLQuery": {
		{head: "Load"}, us("`database/sql`", "plain"), ratio("The same with a ping first", "plain", "plain-pinging"),
		ratio("pconn, pinging always", "plain", "pconn"), ratio("÷ the same with a ping first", "plain-pinging", "pconn"),
		ratio("With `PingAfter`", "plain", "PingAfter"),
	},
	"Prepared": {{head: "Prepared statements"}, us("`database/sql`", "plain"), ratio("pconn's throughput, with `PingAfter`", "plain", "PingAfter")},
	"Failover": {
		{head: "Event"}, figure("pconn's writes", "pconn", "writes"), figure("`database/sql`, failed", "plain", "failed"),
		figure("pconn, failed", "pconn", "failed"), figure("pconn resumes after the promotion, ms", "pconn", "gap-ms"),
	},
	"MongoQuery": {
		{head: "Load"}, us("`mongo.Client`", "plain"), ratio("pconn, pinging always", "plain", "pconn"),
		ratio("With `PingAfter`", "plain", "PingAfter"), ratio("On a held `Share`", "plain", "Share"),
	},
	"Moves":  {{head: "2,000 tenants over TLS"}, us("The peer", "plain"), us("With `reuse`", "pconn"), ratio("Speed-up", "plain", "pconn")},
	"Router": {{head: "2,000 routed tenants"}, us("The peer", "plain"), us("The router", "pconn"), ratio("Throughput ÷ the peer's", "plain", "pconn")},
	"Neighbours": {
		{head: "Slow tenants"}, figure("Quiet one served, plain, %", "plain", "quiet-%"), figure("pconn", "pconn", "quiet-%"),
		figure("Its p99, plain, ms", "plain", "p99-ms"), figure("pconn", "pconn", "p99-ms"),
		figure("Slow ones served, plain, %", "plain", "noisy-%"), figure("pconn", "pconn", "noisy-%"),
	},
	"LargestTenant": {
		{head: "Offered"}, figure("Largest served, plain, %", "plain", "largest-%"), figure("pconn", "pconn", "largest-%"),
		figure("Others served, plain, %", "plain", "others-%"), figure("pconn", "pconn", "others-%"),
	},
	"Relocation": {
		{head: "Way to move"}, figure("Writes failed", "pconn", "failed"), figure("Lost", "pconn", "lost"), figure("Slowest, ms", "pconn", "slowest-ms"),
	},
	"BusyFailover": {
		{head: "Event"}, figure("Failed, plain", "plain", "failed"), figure("pconn", "pconn", "failed"),
		figure("p99, plain, ms", "plain", "p99-ms"), figure("pconn", "pconn", "p99-ms"),
	},
	"RoutedKeys": {
		{head: "Routed tenants"}, ns("A checkout among 1,000", "few"), ns("Among all", "many"), ratio("Speed ÷ that among 1,000", "few", "many"),
		figure("Bytes for each idle tenant", "idle", "B/tenant"), figure("Goroutines added by all", "idle", "goroutines"),
	},
	"MongoTenants": {
		{head: "2,000 databases"}, us("One `mongo.Client`", "plain"), ratio("`Connect`", "plain", "Connect"), ratio("`Share`", "plain", "Share"),
		ratio("`Connect` with `PingAfter`", "plain", "Connect-PingAfter"), ratio("`Share` with `PingAfter`", "plain", "Share-PingAfter"),
	},
	"MongoOverload": {{head: "Situation"}, figure("`mongo.Client`", "plain", "figure"), figure("pconn", "pconn", "figure")},
	"ThousandConnects": {
		{head: "Database"}, ms("Dialing each time", "plain"), ms("pconn", "pconn"), ratio("Speed-up", "plain", "pconn"),
		ms("With `PingAfter`", "PingAfter"), ratio("Speed-up", "plain", "PingAfter"),
	},
	"FanOut": {{head: "Work"}, figure("Time ÷ the slowest query's", "pconn", "x-slowest")},
}

var block = regexp.MustCompile(`(?s)<!-- figures:(\w+) -->\n.*?<!-- end -->`)

// fill rewrites the marked blocks of those tables, and leaves the rest of the page alone.
func fill(page string, res *results, measured []string) (_ string, err error) {
	page = block.ReplaceAllStringFunc(page, func(old string) string {
		name := block.FindStringSubmatch(old)[1]
		body := fmt.Sprintf("Measured on %s cores of %s, %s/%s, %s.\n", res.procs, res.cpu, runtime.GOOS, runtime.GOARCH, runtime.Version())
		if name != "Machine" {
			if !slices.Contains(measured, name) {
				return old
			}
			var tableErr error
			if body, tableErr = table(name, res); tableErr != nil {
				err = tableErr
			}
		}
		return "<!-- figures:" + name + " -->\n" + body + "<!-- end -->"
	})
	return page, err
}

func table(benchmark string, res *results) (string, error) {
	columns, rows := tables[benchmark], res.cases[benchmark]
	if len(columns) == 0 || len(rows) == 0 {
		return "", fmt.Errorf("no figures for %s", benchmark)
	}
	var out strings.Builder
	for _, c := range columns {
		out.WriteString("| " + c.head + " ")
	}
	out.WriteString("|\n|---" + strings.Repeat("|--:", len(columns)-1) + "|\n")
	for _, row := range rows {
		out.WriteString("| " + row + " ")
		for _, c := range columns[1:] {
			values := res.samples[series{benchmark, row, c.impl, c.unit}]
			if c.over != "" {
				values = ratios(values, res.samples[series{benchmark, row, c.over, c.unit}])
			}
			if len(values) == 0 {
				return "", fmt.Errorf("no figure for %s, %s, %s", benchmark, row, c.head)
			}
			m := median(values)
			out.WriteString("| " + number(m.Center*c.scale) + " ")
			if c.over != "" && !math.IsInf(m.Hi, 0) {
				out.WriteString("(" + number(m.Lo) + "–" + number(m.Hi) + ") ")
			}
		}
		out.WriteString("|\n")
	}
	return out.String(), nil
}

// number keeps about three digits.
func number(v float64) string {
	decimals := 2
	switch {
	case v == math.Trunc(v) || math.Abs(v) >= 100:
		decimals = 0
	case math.Abs(v) >= 10:
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
