package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// There are more tenants on each shard than its budget has connections.
const tenantCount = 60

func tenantName(i int) string { return fmt.Sprintf("shop%02d", i+1) }

// homeShard is where tenant i begins.
func homeShard(i int) string { return []string{"a", "b"}[i%2] }

// shop is a client of the example service. Its addresses are host:port.
type shop struct{ public, admin string }

var client = &http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 256}}

// send makes a request such as "GET /tenants", and returns the answer's status and body.
func send(ctx context.Context, address, request string) (status int, body string, err error) {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(ctx, method, "http://"+address+path, nil)
	if err != nil {
		return 0, "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, strings.TrimSpace(string(text)), err
}

// call sends a request that must succeed, and decodes the answer.
func call[Answer any](ctx context.Context, address, request string) (answer Answer, err error) {
	status, body, err := send(ctx, address, request)
	if err != nil {
		return answer, err
	}
	if status != http.StatusOK {
		return answer, fmt.Errorf("%s: %d %s", request, status, body)
	}
	err = json.Unmarshal([]byte(body), &answer)
	return answer, err
}

type (
	figures map[string]int
	catalog map[string]string // each tenant's shard
)

func (s shop) catalog(ctx context.Context) (catalog, error) {
	return call[catalog](ctx, s.admin, "GET /tenants")
}

// addTenants adds those that the catalog lacks.
func (s shop) addTenants(ctx context.Context) error {
	known, err := s.catalog(ctx)
	if err != nil {
		return err
	}
	for i := range tenantCount {
		if known[tenantName(i)] != "" {
			continue
		}
		if _, err := call[catalog](ctx, s.admin, "POST /tenants/"+tenantName(i)+"?shard="+homeShard(i)); err != nil {
			return err
		}
	}
	return nil
}

func (s shop) move(ctx context.Context, tenant, shard string) error {
	_, err := call[catalog](ctx, s.admin, "POST /tenants/"+tenant+"/move?shard="+shard)
	return err
}

// visit returns how many orders the tenant has.
func (s shop) visit(ctx context.Context, tenant string) (orders int, err error) {
	answer, err := call[figures](ctx, s.public, "GET /tenants/"+tenant)
	return answer["orders"], err
}

func (s shop) order(ctx context.Context, tenant string) error {
	_, err := call[figures](ctx, s.public, "POST /tenants/"+tenant+"/orders?cents=250")
	return err
}

func (s shop) report(ctx context.Context, tenant string) error {
	_, err := call[figures](ctx, s.public, "GET /tenants/"+tenant+"/report")
	return err
}
