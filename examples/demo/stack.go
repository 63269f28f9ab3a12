package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/internal/testing/server"
)

const (
	servicePackage = "github.com/pconn/pconn/examples/service"
	serviceAccount = "shop"
)

var publicAddressInLog = regexp.MustCompile(`serving tenants on http://(\S+)`)

// stack is the example service with its servers, on free loopback ports.
type stack struct {
	// alsoScrape are further targets for Prometheus.
	alsoScrape []string

	mysqlA, mysqlB *server.MySQL
	mongo          *server.Mongo
	prometheus     *server.Prometheus
	service        *server.Service

	password string
	shop     shop
	buildDir string
}

// start leaves whatever it has started to close, also when it fails.
func (s *stack) start(ctx context.Context) (err error) {
	s.password = rand.Text()
	if s.buildDir, err = os.MkdirTemp("", "demo-"); err != nil {
		return err
	}
	program := filepath.Join(s.buildDir, "service")

	g, starting := errgroup.WithContext(ctx)
	g.Go(func() error { return buildService(starting, program) })
	for _, mysql := range []**server.MySQL{&s.mysqlA, &s.mysqlB} {
		g.Go(func() (err error) {
			if *mysql, err = (server.MySQLConfig{}).Start(starting); err != nil {
				return err
			}
			return createAccount(starting, *mysql, s.password)
		})
	}
	g.Go(func() (err error) {
		if s.mongo, err = (server.MongoConfig{}).Start(starting); err != nil {
			return err
		}
		return s.mongo.CreateUser(starting, serviceAccount, s.password, "admin", "readWriteAnyDatabase")
	})
	if err := g.Wait(); err != nil {
		return err
	}

	s.service, err = server.ServiceConfig{
		Path: program,
		Args: func(addr string) []string { return []string{"-listen", "127.0.0.1:0", "-admin", addr} },
		Env: []string{
			"MYSQL_A=" + s.mysqlA.DSN(serviceAccount, s.password, ""),
			"MYSQL_B=" + s.mysqlB.DSN(serviceAccount, s.password, ""),
			"MONGO_URI=" + s.mongo.URI(serviceAccount, s.password, "admin"),
		},
		ReadyLine: "and operators on",
	}.Start(ctx)
	if err != nil {
		return err
	}
	s.findShop()
	s.prometheus, err = server.PrometheusConfig{Targets: append([]string{s.shop.admin}, s.alsoScrape...)}.Start(ctx)
	return err
}

// findShop reads the addresses of a service that has just started.
func (s *stack) findShop() {
	s.shop = shop{public: publicAddressInLog.FindStringSubmatch(s.service.Log())[1], admin: s.service.Addr}
}

// buildService uses the race detector if this program does, so that its packages are compiled already.
func buildService(ctx context.Context, program string) error {
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	cmd := exec.CommandContext(ctx, "go", "build", fmt.Sprintf("-race=%t", race), "-buildvcs=false", "-o", program, servicePackage)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building the service: %w\n%s", err, out)
	}
	return nil
}

func createAccount(ctx context.Context, mysql *server.MySQL, password string) error {
	if err := mysql.CreateAccount(ctx, serviceAccount, password, ""); err != nil {
		return err
	}
	_, err := mysql.Admin.ExecContext(ctx, "GRANT ALL ON `shop\\_%`.* TO "+serviceAccount)
	return err
}

func (s *stack) close() (err error) {
	client.CloseIdleConnections()
	if s.prometheus != nil {
		s.prometheus.Close()
	}
	if s.service != nil {
		err = s.service.StopCleanly()
		s.service.Close()
	}
	for _, mysql := range []*server.MySQL{s.mysqlA, s.mysqlB} {
		if mysql != nil {
			mysql.Close()
		}
	}
	if s.mongo != nil {
		s.mongo.Close()
	}
	return errors.Join(err, os.RemoveAll(s.buildDir))
}
