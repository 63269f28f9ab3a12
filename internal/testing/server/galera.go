package server

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// GaleraConfig describes a Galera cluster of three MariaDB nodes. The program is found as for
// [MySQLConfig], and needs the Galera library in its installation. Its scripts for state
// transfer, and rsync, must be on PATH.
type GaleraConfig struct{}

// Galera is a running cluster. A node that is started again joins the others.
type Galera struct {
	Nodes []*MySQL
}

// Start starts the nodes one by one, and returns once all are synced.
func (GaleraConfig) Start(ctx context.Context) (_ *Galera, err error) {
	program, err := findMySQL(ctx)
	if err != nil {
		return nil, err
	}
	provider := filepath.Join(program.baseDir(), "lib", "galera", "libgalera_smm.so")
	if _, err := os.Stat(provider); err != nil {
		return nil, fmt.Errorf("test server: %s has no Galera; make test-clusters installs one that has: %w", program.path, err)
	}
	g := new(Galera)
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	peers := []string{loopbackAddr(), loopbackAddr(), loopbackAddr()}
	for i, own := range peers {
		// The first flag is changed once the first node runs, so that a restart founds no second cluster.
		flags := append([]string{"--wsrep-cluster-address=gcomm://"}, galeraFlags(provider, own, i)...)
		joinPeers := flags[0] + strings.Join(peers, ",")
		if i > 0 {
			flags[0] = joinPeers
		}
		// The transfer by rsync fails under root.
		node, err := MySQLConfig{Flags: flags, asNobody: true, joins: i > 0}.Start(ctx)
		if err != nil {
			return nil, err
		}
		flags[0] = joinPeers
		g.Nodes = append(g.Nodes, node)
		if err := g.AwaitSynced(ctx); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func loopbackAddr() string { return "127.0.0.1:" + pickPort() }

func galeraFlags(provider, own string, node int) []string {
	return []string{
		"--wsrep-on=ON", "--wsrep-provider=" + provider, "--binlog-format=ROW", "--innodb-autoinc-lock-mode=2",
		"--innodb-flush-method=fsync", fmt.Sprint("--server-id=", node+1), fmt.Sprint("--wsrep-node-name=node", node),
		"--wsrep-node-address=" + own, "--wsrep-sst-method=rsync", "--wsrep-sst-receive-address=" + loopbackAddr(),
		"--wsrep-provider-options=gcache.size=16M;gmcast.listen_addr=tcp://" + own + ";ist.recv_addr=" + loopbackAddr(),
	}
}

// AwaitSynced waits until every node that runs is synced.
func (g *Galera) AwaitSynced(ctx context.Context) error {
	const synced = 4
	return Poll(ctx, func(ctx context.Context) error {
		for _, node := range g.Nodes {
			if !node.running() {
				continue
			}
			if state, err := node.Status(ctx, "wsrep_local_state"); state != synced {
				return fmt.Errorf("%s to be synced, and not in state %d (%v)", node.Addr, state, err)
			}
		}
		return nil
	})
}

// Close kills the nodes and removes their data.
func (g *Galera) Close() { closeAll(g.Nodes) }
