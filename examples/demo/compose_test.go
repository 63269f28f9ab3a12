package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

func TestComposeFile(t *testing.T) {
	cmd := exec.Command(server.Program(t, "docker-compose"), "--profile=make", "--profile=failover", "config", "--format=json")
	cmd.Dir, cmd.Stderr = "../..", t.Output()
	text, err := cmd.Output()
	must.OK(t, err)
	var project struct {
		Services map[string]struct {
			Healthcheck struct{ Test []string }
			Volumes     []struct{ Source string }
			Ports       []struct {
				HostIP string `json:"host_ip"`
			}
		}
	}
	must.OK(t, json.Unmarshal(text, &project))
	for name, stays := range map[string]bool{"shard-a": true, "shard-b": true, "mongo": true, "example": true, "prometheus": true, "grafana": true, "demo": false, "test": false, "mysql-c": true, "failover": false} {
		if service, ok := project.Services[name]; !ok || stays && service.Healthcheck.Test == nil {
			t.Errorf("%s is missing, or has no health check", name)
		}
	}
	for name, service := range project.Services {
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s publishes a port on %q", name, port.HostIP)
			}
		}
		for _, volume := range service.Volumes {
			if _, err := os.Stat(volume.Source); err != nil { // Docker would mount an empty folder.
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestComposePrometheusConfig(t *testing.T) {
	promtool, dir := server.Program(t, "promtool"), t.TempDir()
	for _, path := range []string{"../compose/prometheus.yml", "../../metrics/alerts.yml"} {
		text, err := os.ReadFile(path)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, filepath.Base(path)), text, 0o600)
		}
		must.OK(t, err)
	}
	if out, err := exec.Command(promtool, "check", "config", filepath.Join(dir, "prometheus.yml")).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
