package server

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

// ServiceConfig describes a program of this repository that serves on a port.
type ServiceConfig struct {
	// Path is the program, and Args gives its arguments for the address that it is to serve on.
	Path string
	Args func(addr string) []string
	// Env is added to the environment.
	Env []string
	// ReadyLine is what the program prints once it serves.
	ReadyLine string
}

// Service is such a program, running.
type Service struct {
	*process
}

// Start starts the program.
func (c ServiceConfig) Start(ctx context.Context) (*Service, error) {
	p, err := newProcess("service", c.ReadyLine)
	if err != nil {
		return nil, err
	}
	p.command = func() *exec.Cmd {
		cmd := exec.Command(c.Path, c.Args(p.Addr)...)
		cmd.Env = append(os.Environ(), c.Env...)
		return cmd
	}
	if err := p.launchOnFreePort(ctx); err != nil {
		p.Close()
		return nil, err
	}
	return &Service{p}, nil
}

// StopCleanly is Stop, and returns an error with the end of the log unless the program exits with success.
func (s *Service) StopCleanly() error {
	s.Stop()
	if s.cmd.ProcessState.Success() {
		return nil
	}
	text := s.Log()
	return fmt.Errorf("%s ended with %s:\n%s", s.cmd.Path, s.cmd.ProcessState, text[max(0, len(text)-4096):])
}
