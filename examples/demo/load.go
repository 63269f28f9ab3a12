package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/pconn/pconn/examples/internal/shop"
)

// Callers, of whom each sends one request at a time.
const (
	shoppers          = 8
	fewReports        = 3
	saturatingReports = shop.Budget * 3 / 2
)

type load struct {
	client  http.Client
	cancel  context.CancelFunc
	callers sync.WaitGroup

	mu                 sync.Mutex
	requests, failures int
	firstError         error
}

// startLoad has shoppers visit every tenant while the first runs slow reports.
func startLoad(ctx context.Context, service string, reports int) *load {
	l := &load{client: http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: shoppers + reports}}}
	ctx, l.cancel = context.WithCancel(ctx)
	tenants := "http://" + service + "/tenants/"
	for range shoppers {
		l.repeat(ctx, func() {
			tenant := tenants + shop.Tenant(rand.IntN(shop.Tenants))
			l.count(l.client.Get(tenant))
			l.count(l.client.Post(tenant+"/orders?cents=250", "", nil))
		})
	}
	for range reports {
		l.repeat(ctx, func() { l.count(l.client.Get(tenants + shop.Tenant(0) + "/report")) })
	}
	return l
}

// repeat lets a request finish when ctx ends, so that stopping fails none.
func (l *load) repeat(ctx context.Context, send func()) {
	l.callers.Go(func() {
		for ctx.Err() == nil {
			send()
			time.Sleep(rand.N(40 * time.Millisecond))
		}
	})
}

func (l *load) count(resp *http.Response, err error) {
	if err == nil {
		var body []byte
		body, err = io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s: %s: %s", resp.Request.URL, resp.Status, body)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests++
	if err != nil {
		if l.failures++; l.failures == 1 {
			l.firstError = err
		}
	}
}

func (l *load) stop() (requests, failures int, firstError error) {
	l.cancel()
	l.callers.Wait()
	l.client.CloseIdleConnections()
	return l.requests, l.failures, l.firstError
}
