package metrics_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pconn/pconn/metrics"
	"github.com/pconn/pconn/pool"
)

func Example() {
	reg, err := pool.NewRegistry(pool.Config{MaxConns: 500})
	if err != nil {
		log.Fatal(err)
	}
	collectors := prometheus.NewRegistry()
	collectors.MustRegister(metrics.NewCollector(reg, metrics.Options{
		DropLabels:  []string{"user"},
		ConstLabels: prometheus.Labels{"service": "shop"},
	}))

	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(collectors, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "pconn_process_sockets") {
			fmt.Print(line)
		}
	}
	// Output:
	// pconn_process_sockets{service="shop"} 0
	// pconn_process_sockets_limit{service="shop"} 500
}
