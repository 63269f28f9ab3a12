package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// showSlowTenant fails if any other tenant's request does.
func (d demo) showSlowTenant(ctx context.Context) error {
	slow := tenantName(0)
	d.out.Printf("\n1. A slow tenant. For %s, %d callers ask %s for reports that take a second each.\n\n", d.length, reporters, slow)
	reports := d.shop.startReporting(ctx, slow)
	shopping := d.shop.startShopping(ctx, 1)
	sleep(ctx, d.length)
	servers, err := d.scrape(ctx)
	others := shopping.stop()
	d.out.Printf("   %-16s%s", slow, reports.stop())
	d.out.Printf("   %-16s%s", fmt.Sprintf("the other %d", tenantCount-1), others)
	if err := errors.Join(others.err(), err); err != nil {
		return err
	}
	d.out.Print("\n   Meanwhile, as Prometheus scraped it:\n\n")
	d.printGauges(servers)
	return nil
}

// showMove fails if a request does, or if the tenant does not have every order that it was promised.
func (d demo) showMove(ctx context.Context) error {
	tenant := tenantName(1)
	shards, err := d.shop.catalog(ctx)
	if err != nil {
		return err
	}
	from := shards[tenant]
	to := map[string]string{"a": "b", "b": "a"}[from]
	before, err := d.shop.visit(ctx, tenant)
	if err != nil {
		return err
	}

	d.out.Printf("\n2. A move. %s goes from MySQL server %s to %s, while %d callers place orders.\n\n", tenant, from, to, writers)
	ordering := d.shop.startOrdering(ctx, tenant)
	sleep(ctx, d.length/10)
	err = d.shop.move(ctx, tenant, to)
	sleep(ctx, d.length/10)
	orders := ordering.stop()
	d.out.Printf("   %-16s%s", tenant, orders)
	if err := errors.Join(err, orders.err()); err != nil {
		return err
	}

	after, err := d.shop.visit(ctx, tenant)
	if err != nil {
		return err
	}
	d.out.Printf("   It had %d orders on %s, placed %d, and has %d on %s.", before, from, orders.requests, after, to)
	if want := before + orders.requests; after != want {
		return fmt.Errorf("%s should have %d orders after its move, and has %d", tenant, want, after)
	}
	return nil
}

// keepBudgetFull goes on until ctx ends.
func (d demo) keepBudgetFull(ctx context.Context) {
	slow := []string{tenantName(0), tenantName(2), tenantName(4)} // All are on shard a.
	d.out.Printf("\nThe reports of %v now take all of server a's budget that slow tenants can have.", slow)
	d.out.Printf("See that, and cap or block them, on http://%s/status. Ctrl-C stops.\n\n", d.shop.admin)
	reports := d.shop.startReporting(ctx, slow...)
	shopping := d.shop.startShopping(ctx, 5)
	<-ctx.Done()
	d.out.Printf("   %-16s%s", "slow tenants", reports.stop())
	d.out.Printf("   %-16s%s", "the others", shopping.stop())
}

func sleep(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}
