package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet/internal/protocol"
	"github.com/pconn/pconn/fleet/internal/rulebook"
	"github.com/pconn/pconn/internal/fleetrule"
)

const (
	// actionLife is how long etcd keeps a Kill or a Retire.
	actionLife = time.Minute
	// afterExpiry is how long etcd keeps a rule that the processes have lifted by their own clocks.
	afterExpiry = 2 * time.Second
)

// ruler changes the rules in etcd. It implements fleetrule.Fleet, and is safe for concurrent use.
type ruler struct {
	client           *clientv3.Client
	rules, processes string // folders
	name             string
	clean            rulebook.Cleaner
	known            func() []rulebook.Entry // to this process
}

func (r *ruler) Set(ctx context.Context, rule fleetrule.Rule) (processes int, err error) {
	draft, err := r.draft(rule)
	if err != nil {
		return 0, err
	}
	_, processes, err = r.set(ctx, draft)
	return processes, err
}

// draft is a rule that is ready to be stored.
type draft struct {
	fleetrule.Rule
	record string
}

func (r *ruler) draft(rule fleetrule.Rule) (draft, error) {
	rule, err := r.clean(rule)
	if err != nil {
		return draft{}, err
	}
	rule.ID, rule.At = rulebook.NewID(rule), time.Now()
	if rule.By == "" {
		rule.By = r.name
	} else {
		rule.By = protocol.Text(rule.By) + " on " + r.name
	}
	record, err := rulebook.Encode(rule)
	return draft{rule, string(record)}, err
}

// set also tells whether the rule is known to have been stored.
func (r *ruler) set(ctx context.Context, d draft) (stored bool, processes int, err error) {
	ctx, cancel := bounded(clientv3.WithRequireLeader(ctx))
	defer cancel()
	lease, err := r.leaseFor(ctx, d.Rule)
	if err != nil {
		return false, 0, fmt.Errorf("pconn: %v was not stored: %w", d.Rule, fromEtcd(err))
	}
	ops := []clientv3.Op{clientv3.OpPut(r.rules+d.ID, d.record, clientv3.WithLease(lease))}
	if d.Kind == fleetrule.Retire {
		ops = append(ops, clientv3.OpPut(r.rules+rulebook.Retires, ""))
	}
	made, err := r.change(ctx, d.ID, rulebook.FolderOf(d.Kind), ops, func(exists bool, keys int64) error {
		if !exists && keys >= rulebook.MaxRules {
			return tooMany(d.Kind)
		}
		return nil
	})
	if err != nil {
		return false, 0, fmt.Errorf("pconn: %v %w", d.Rule, err)
	}
	processes, err = r.awaitRule(ctx, d.Rule, made)
	return true, processes, err
}

func tooMany(kind fleetrule.Kind) error {
	if kind.HappensOnce() {
		return fmt.Errorf("was refused, since the fleet has had %d actions within a minute; wait, or use a wider match", rulebook.MaxRules)
	}
	return fmt.Errorf("was refused, since the fleet has %d rules; lift one, or use a wider match", rulebook.MaxRules)
}

// leaseFor returns a lease with which etcd removes the rule once nobody needs it, or NoLease.
func (r *ruler) leaseFor(ctx context.Context, rule fleetrule.Rule) (clientv3.LeaseID, error) {
	life := actionLife
	if !rule.Kind.HappensOnce() {
		if rule.Expires.IsZero() {
			return clientv3.NoLease, nil
		}
		life = max(time.Until(rule.Expires), 0) + afterExpiry
	}
	granted, err := r.client.Grant(ctx, int64(life/time.Second))
	if err != nil {
		return clientv3.NoLease, err
	}
	return granted.ID, nil
}

// awaitRule returns once every process has applied a rule. A process also stops draining when the
// rule is lifted or replaced, and that must not pass for the signal to move a tenant or restart a server.
func (r *ruler) awaitRule(ctx context.Context, rule fleetrule.Rule, made roster) (processes int, err error) {
	for {
		if processes, err = r.await(ctx, made); err != nil {
			return processes, fmt.Errorf("pconn: %v stands, but %w", rule, err)
		}
		if drains := rule.Kind == fleetrule.Hold || rule.Kind == fleetrule.Pause; !drains {
			return processes, nil
		}
		got, err := r.client.Txn(ctx).Then(clientv3.OpGet(r.rules+rule.ID), clientv3.OpGet(r.processes, clientv3.WithPrefix())).Commit()
		if err != nil {
			return processes, fmt.Errorf("pconn: cannot tell whether %v still stands: %w", rule, fromEtcd(err))
		}
		stored := got.Responses[0].GetResponseRange().Kvs
		switch {
		case len(stored) == 0 || hasExpired(rulebook.Decode(rule.ID, stored[0].Value, r.clean)):
			return processes, fmt.Errorf("pconn: %v was lifted or expired during the call", rule)
		case stored[0].ModRevision == made.revision:
			return processes, nil
		}
		made = newRoster(stored[0].ModRevision, got.Responses[1].GetResponseRange().Kvs)
	}
}

func (r *ruler) Lift(ctx context.Context, rule fleetrule.Rule) (processes int, err error) {
	if rule.ID == "" {
		if rule, err = r.clean(withSomeNumber(rule)); err != nil {
			return 0, err
		}
		rule.ID = rulebook.NewID(rule)
	}
	noRule := fmt.Errorf("pconn: cannot lift %v: %w", rule, ErrNoRule)
	if !strings.HasPrefix(rule.ID, rulebook.Lasting) {
		return 0, noRule
	}
	existed, processes, err := r.lift(ctx, rule)
	if err == nil && !existed {
		return processes, noRule
	}
	return processes, err
}

// withSomeNumber lets a rule that only names its target pass the check.
func withSomeNumber(rule fleetrule.Rule) fleetrule.Rule {
	if rule.Kind == fleetrule.Cap || rule.Kind == fleetrule.ServerLimit {
		rule.Sockets = 1
	}
	return rule
}

// lift makes its change even if there is no such rule. A write of the rule that was given up for
// lost then cannot land any more, and a second call waits for those who lagged in the first.
func (r *ruler) lift(ctx context.Context, rule fleetrule.Rule) (existed bool, processes int, err error) {
	ctx, cancel := bounded(clientv3.WithRequireLeader(ctx))
	defer cancel()
	var found bool
	made, err := r.change(ctx, rule.ID, rulebook.Lasting, []clientv3.Op{clientv3.OpDelete(r.rules + rule.ID)}, func(exists bool, _ int64) error {
		found = exists
		return nil
	})
	if err != nil {
		return found, 0, fmt.Errorf("pconn: the lifting of %v %w", rule, err)
	}
	if processes, err = r.await(ctx, made); err != nil {
		return found, processes, fmt.Errorf("pconn: %v is lifted, but %w", rule, err)
	}
	return found, processes, nil
}

// change carries out ops and moves the head, if allow agrees. It is told whether the ID exists, and
// how many keys its folder has, and no other change comes between. The error continues a sentence.
func (r *ruler) change(ctx context.Context, id, folder string, ops []clientv3.Op, allow func(exists bool, keys int64) error) (roster, error) {
	head := r.rules + rulebook.Head
	look := []clientv3.Op{
		clientv3.OpGet(head),
		clientv3.OpGet(r.rules+id, clientv3.WithKeysOnly()),
		clientv3.OpGet(r.rules+folder, clientv3.WithPrefix(), clientv3.WithCountOnly()),
	}
	ops = append(ops, clientv3.OpPut(head, ""), clientv3.OpGet(r.processes, clientv3.WithPrefix()))
	seen, err := r.client.Txn(ctx).Then(look...).Commit()
	if err != nil {
		return roster{}, fmt.Errorf("was not stored: %w", fromEtcd(err))
	}
	for {
		if err := allow(revisionOf(seen, 1) != 0, seen.Responses[2].GetResponseRange().Count); err != nil {
			return roster{}, err
		}
		seen, err = r.client.Txn(ctx).If(writtenAt(head, revisionOf(seen, 0))).Then(ops...).Else(look...).Commit()
		switch {
		case refused(err):
			return roster{}, fmt.Errorf("was not stored: %w", fromEtcd(err))
		case err != nil:
			return roster{}, fmt.Errorf("may or may not have been stored: %w", fromEtcd(err))
		case seen.Succeeded:
			return newRoster(seen.Header.Revision, seen.Responses[len(ops)-1].GetResponseRange().Kvs), nil
		}
	}
}

func writtenAt(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", revision)
}

// revisionOf returns the revision of the key that a transaction's i-th operation has read, or 0.
func revisionOf(done *clientv3.TxnResponse, i int) int64 {
	if kvs := done.Responses[i].GetResponseRange().Kvs; len(kvs) > 0 {
		return kvs[0].ModRevision
	}
	return 0
}

// fromEtcd tells a refusal, such as for want of a permission, from silence.
func fromEtcd(err error) error {
	if refused(err) {
		return fmt.Errorf("etcd refused: %w", err)
	}
	if errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w: %w", fleetrule.ErrUnreachable, err)
}
