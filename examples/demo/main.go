// Demo starts two MySQL servers, MongoDB, Prometheus and the example service. It shows a slow
// tenant contained and a tenant moved, prints what Prometheus scraped, and stops everything. Run it
// with make demo, which finds or installs the servers.
//
// With -stay (make demo-up) it goes on until Ctrl-C, and slow tenants keep one server's budget full.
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
	out        *log.Logger
	stay       bool
	length     time.Duration
	shop       shop
	prometheus string // host:port
}

func main() {
	d := demo{out: log.New(os.Stdout, "", 0)}
	flag.BoolVar(&d.stay, "stay", false, "stay up, with a full budget, until Ctrl-C")
	flag.DurationVar(&d.length, "for", 10*time.Second, "how long the slow tenant's load lasts")
	flag.StringVar(&d.shop.public, "service", "", "start nothing, and use the service at this `host:port`; needs -admin and -prometheus")
	flag.StringVar(&d.shop.admin, "admin", "", "the `host:port` on which -service serves operators")
	flag.StringVar(&d.prometheus, "prometheus", "", "the `host:port` of the Prometheus that scrapes -admin")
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
	noAddress := d.shop == shop{} && d.prometheus == ""
	allAddresses := d.shop.public != "" && d.shop.admin != "" && d.prometheus != ""
	if !noAddress && !allAddresses {
		return errors.New("give all of -service, -admin and -prometheus, or none")
	}
	if noAddress {
		var s stack
		defer func() {
			err = errors.Join(err, s.close())
			d.out.Println("\nEverything is stopped.")
		}()
		d.out.Println("Starting two MySQL servers, MongoDB, Prometheus and examples/service...")
		if err := s.start(ctx); err != nil {
			return err
		}
		d.shop, d.prometheus = s.shop, s.prometheus.Addr
	}
	d.out.Printf("Adding %d tenants...", tenantCount)
	if err := d.shop.addTenants(ctx); err != nil {
		return err
	}
	d.out.Printf("\nService      http://%s/tenants/%s", d.shop.public, tenantName(0))
	d.out.Printf("Status page  http://%s/status", d.shop.admin)
	d.out.Printf("Prometheus   http://%s", d.prometheus)

	if err := d.showSlowTenant(ctx); err != nil {
		return err
	}
	if err := d.showMove(ctx); err != nil {
		return err
	}
	if d.stay {
		d.keepBudgetFull(ctx)
	}
	return nil
}
