// Package fleet shares one server's budget among many processes, through etcd.
//
//	member, err := fleet.Join(ctx, etcdClient, pool.Default(), fleet.Config{
//		Server:   "db.example:3306",
//		MaxConns: 500,
//	})
//	if err != nil {
//		return err
//	}
//	defer member.Leave(context.WithoutCancel(ctx))
//
// Connections are then taken as usual. Each member has a share of MaxConns that
// follows its demand, and callers wait on it as on any other limit. A member grows
// only into sockets that another has closed. Checkouts never talk to etcd.
//
// While etcd is out of reach, a member keeps its last share, unless [Config.Strict]
// is set, and it rejoins by itself. [pool.Registry.Info] shows its share, demand
// and health, and so do the metrics and the status page.
package fleet
