// Demo starts MySQL, MongoDB, Prometheus and the example service, puts the service
// under load, prints what Prometheus scraped, and stops everything. Run it with
// make demo, which finds or installs the servers.
//
// With -stay (make demo-up) it goes on until Ctrl-C, and one tenant's reports keep
// the MySQL budget saturated.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type demo struct {
	out                 *log.Logger
	stay                bool
	length              time.Duration
	service, prometheus string // host:port
}

func main() {
	d := demo{out: log.New(os.Stdout, "", 0)}
	flag.BoolVar(&d.stay, "stay", false, "stay up, with a saturated budget, until Ctrl-C")
	flag.DurationVar(&d.length, "for", 10*time.Second, "how long the load lasts")
	flag.StringVar(&d.service, "service", "", "start nothing, and use the service at this `host:port`; needs -prometheus")
	flag.StringVar(&d.prometheus, "prometheus", "", "the `host:port` of the Prometheus that scrapes -service")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := d.run(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func (d demo) run(ctx context.Context) (err error) {
	if (d.service == "") != (d.prometheus == "") {
		return errors.New("give both -service and -prometheus, or neither")
	}
	if d.service == "" {
		var s stack
		defer func() {
			err = errors.Join(err, s.close())
			d.out.Println("\nEverything is stopped.")
		}()
		if err := s.start(ctx, d.out); err != nil {
			return err
		}
		d.service, d.prometheus = s.service, s.prometheus.Addr
	}
	d.out.Printf("\nStatus page  http://%s/status\nMetrics      http://%[1]s/metrics\nPrometheus   http://%s\n\n", d.service, d.prometheus)
	if err := d.measure(ctx); err != nil || !d.stay {
		return err
	}

	d.out.Println("\nOne tenant's slow reports now saturate the MySQL budget: see the status page. Ctrl-C stops.")
	load := startLoad(ctx, d.service, saturatingReports)
	<-ctx.Done()
	requests, failures, _ := load.stop()
	d.out.Printf("\n%d more requests, %d failed.", requests, failures)
	return nil
}
