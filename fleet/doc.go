// Package fleet lets many processes act as one, through etcd. With [Join] they share a server's
// budget, and with [Follow] they obey the same rules. Each works without the other.
//
// # One budget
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
//
// # Rules
//
//	rules, err := fleet.Follow(ctx, etcdClient, pool.Default(), fleet.FollowConfig{})
//	if err != nil {
//		return err
//	}
//	defer rules.Close(context.WithoutCancel(ctx))
//
//	err = rules.Cap(ctx, pool.Match{Tenant: "acme"}, 2, time.Hour)
//
// The cap is now in force in every process that follows, and in each that starts within the
// hour. [Rules.Hold] stops a tenant in all of them, so that it can be moved.
package fleet
