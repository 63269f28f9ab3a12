package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/pconn/pconn/internal/testing/server"
)

const databaseServers = 3

var shownMetrics = []string{
	"pconn_connections_in_use", "pconn_connections_in_pool", "pconn_server_sockets", "pconn_server_sockets_limit",
	"pconn_checkouts_total", "pconn_dials_total", "pconn_moves_total",
}

// scraped is what Prometheus has of one database server.
type scraped struct {
	driver, address string
	sums            map[string]float64 // by metric
}

// scrape makes one query, so that the figures are of one moment. It waits for a scrape that shows the load.
func (d demo) scrape(ctx context.Context) (servers []scraped, err error) {
	expr := fmt.Sprintf("{__name__=~%q}", strings.Join(shownMetrics, "|"))
	err = server.Poll(ctx, func(ctx context.Context) error {
		answer, err := call[struct{ Data struct{ Result model.Vector } }](ctx, d.prometheus, "GET /api/v1/query?query="+url.QueryEscape(expr))
		if err != nil {
			return err
		}
		if servers = byServer(answer.Data.Result); len(servers) < databaseServers {
			return fmt.Errorf("the last scrape shows checkouts on %d of the %d servers", len(servers), databaseServers)
		}
		return nil
	})
	return servers, err
}

// byServer leaves out a server without a checkout.
func byServer(samples model.Vector) []scraped {
	byAddress := map[string]scraped{}
	for _, sample := range samples {
		address := string(sample.Metric["server"])
		s, ok := byAddress[address]
		if !ok {
			s = scraped{address: address, sums: map[string]float64{}}
		}
		s.driver = cmp.Or(s.driver, string(sample.Metric["driver"]))
		s.sums[string(sample.Metric[model.MetricNameLabel])] += float64(sample.Value)
		byAddress[address] = s
	}
	maps.DeleteFunc(byAddress, func(_ string, s scraped) bool { return s.sums["pconn_checkouts_total"] == 0 })
	return slices.SortedFunc(maps.Values(byAddress), func(a, b scraped) int {
		return cmp.Or(cmp.Compare(a.driver, b.driver), cmp.Compare(a.address, b.address))
	})
}

func (d demo) printGauges(servers []scraped) {
	row := func(name string, cell func(scraped) string) {
		line := fmt.Sprintf("   %-26s", name)
		for _, s := range servers {
			line += fmt.Sprintf("%17s", cell(s))
		}
		d.out.Println(line)
	}
	row("", func(s scraped) string { return s.driver })
	row("", func(s scraped) string { return s.address })
	for _, name := range shownMetrics {
		row(name, func(s scraped) string { return fmt.Sprintf("%.0f", s.sums[name]) })
	}
}
