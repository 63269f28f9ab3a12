package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

func testDashboard(t *testing.T, s *stack, reg *pool.Registry, instance string) {
	text, err := os.ReadFile("../../metrics/dashboard.json")
	must.OK(t, err)
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal(text, &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("%d panels: %v", len(dashboard.Panels), err)
	}

	// A fleet's panels need a share, and etcd is not this module's to import.
	share, err := reg.NewShare(s.mysqlA.Addr)
	must.OK(t, err)
	defer share.Remove()
	share.Set(10)
	defer keepDialing(t, s, reg)()
	nobody := pool.Match{Server: s.mysqlA.Addr, User: "nobody", Database: "nothing"}
	must.OK(t, errors.Join(reg.SetClass("idle", pool.Class{Max: 1}), reg.Cap(nobody, 1), reg.Block(nobody)))
	testreg.SetHosts(t, reg, "a list", driverapi.Host{Server: s.mysqlA.Addr, Role: "primary"})
	testreg.FailTenant(t, reg, s.mysqlA.Addr, "acme")

	// What Grafana fills in: "All", or else each variable's first value.
	all := []string{"$__rate_interval", "1m"}
	picked := slices.Clone(all)
	for _, v := range dashboard.Templating.List {
		if v.Type != "query" {
			continue
		}
		parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(v.Query)
		if parts == nil {
			t.Fatalf("cannot read the variable %s", v.Name)
		}
		samples := wantData(t, s, "$"+v.Name, strings.NewReplacer(picked...).Replace(parts[1]), parts[2])
		withEveryFeature := map[string]string{"instance": instance, "server": s.mysqlA.Addr}
		value := cmp.Or(withEveryFeature[v.Name], samples[0].Labels[parts[2]])
		all, picked = append(all, "$"+v.Name, ".*"), append(picked, "$"+v.Name, value)
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			var legend []string
			for _, label := range regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(target.LegendFormat, -1) {
				if label[1] != "persist_id" { // Most pools have none.
					legend = append(legend, label[1])
				}
			}
			for _, variables := range [][]string{all, picked} {
				wantData(t, s, panel.Title, strings.NewReplacer(variables...).Replace(target.Expr), legend...)
			}
		}
	}
}

// keepDialing has a tenant dial, ping and close again and again, so that the rates have data.
func keepDialing(t *testing.T, s *stack, reg *pool.Registry) (stop func()) {
	dsn := s.mysqlA.DSN(serviceAccount, s.password, "shop_catalog")
	source := must.Get(mysql.New(mysql.Config{DSN: dsn, Pool: pool.Options{Registry: reg}}))(t)
	db := mysql.NewRouter(func(context.Context, string) (*mysql.Source, error) { return source, nil }).OpenDB()
	dialing := startLoad(t.Context(), 1, func(ctx context.Context) error {
		err := db.PingContext(pool.WithTenant(context.WithoutCancel(ctx), "acme"))
		return errors.Join(err, reg.Retire(pool.Match{Tenant: "acme"}))
	})
	return func() {
		if err := errors.Join(dialing.stop().err(), db.Close()); err != nil {
			t.Error(err)
		}
	}
}

// wantData waits until expr has a finite value with all of the labels.
func wantData(t *testing.T, s *stack, title, expr string, labels ...string) (samples []server.Sample) {
	t.Helper()
	err := server.Poll(t.Context(), func(ctx context.Context) (err error) {
		if samples, err = s.prometheus.Query(ctx, expr); err != nil {
			return err
		}
		for _, sample := range samples {
			unlabelled := slices.ContainsFunc(labels, func(label string) bool { return sample.Labels[label] == "" })
			if !unlabelled && !math.IsNaN(sample.Value) && !math.IsInf(sample.Value, 0) {
				return nil
			}
		}
		return fmt.Errorf("no data with the labels %q in %v", labels, samples)
	})
	if err != nil {
		t.Fatalf("%s: %s: %v", title, expr, err)
	}
	return samples
}
