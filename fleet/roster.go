package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet/internal/rulebook"
	"github.com/pconn/pconn/internal/fleetrule"
)

// A call reads the processes' keys again and again, rather than watch them. Each process's key tells
// its whole state, so a reading that fails loses nothing.
const firstPoll, longestPoll = 5 * time.Millisecond, 100 * time.Millisecond

// roster follows the processes that must apply one change.
type roster struct {
	revision int64          // of the change
	lags     map[string]lag // by key
}

// lag says why a process has not applied the change.
type lag struct {
	process    string
	why        string // empty if it has
	mayCatchUp bool
}

func newRoster(revision int64, processes []*mvccpb.KeyValue) roster {
	r := roster{revision, map[string]lag{}}
	r.update(processes)
	return r
}

// update takes a reading of all the processes' keys.
func (r roster) update(processes []*mvccpb.KeyValue) {
	for key, l := range r.lags {
		if l.mayCatchUp { // The next loop overwrites this if the process still has a key.
			r.lags[key] = lag{process: l.process, why: "it stopped answering during the call"}
		}
	}
	for _, kv := range processes {
		key := string(kv.Key)
		progress := rulebook.DecodeProgress(key, kv.Value)
		before, isKnown := r.lags[key]
		leftEarlier := progress.Left && progress.Revision < r.revision && !isKnown
		hasApplied := isKnown && before.why == ""
		if !leftEarlier && !hasApplied {
			why, mayCatchUp := progress.Lag(r.revision)
			r.lags[key] = lag{progress.Process, why, mayCatchUp}
		}
	}
}

func (r roster) isWaiting() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r.lags)), func(l lag) bool { return l.mayCatchUp })
}

// err names the processes that lag, grouped by their reason.
func (r roster) err() error {
	byReason := map[string][]string{}
	for _, l := range r.lags {
		if l.why != "" {
			byReason[l.why] = append(byReason[l.why], fmt.Sprintf("%q", l.process))
		}
	}
	if len(byReason) == 0 {
		return nil
	}
	var groups []string
	for why, processes := range byReason {
		slices.Sort(processes)
		groups = append(groups, fmt.Sprintf("%s (%s)", strings.Join(processes, ", "), why))
	}
	slices.Sort(groups)
	return fmt.Errorf("%w: %s", ErrLagging, strings.Join(groups, "; "))
}

// await returns once every process has applied a change or cannot, or when ctx ends.
func (r *ruler) await(ctx context.Context, made roster) (processes int, err error) {
	var failure error // of the last reading that ctx did not cut short
	for pause := firstPoll; made.isWaiting(); pause = min(2*pause, longestPoll) {
		select {
		case <-time.After(pause):
		case <-r.client.Ctx().Done():
			return len(made.lags), fmt.Errorf("%w; %w", made.err(), errClientClosed)
		case <-ctx.Done():
			if failure != nil {
				return len(made.lags), fmt.Errorf("%w; %w", made.err(), errors.Join(fromEtcd(failure), ctx.Err()))
			}
			return len(made.lags), fmt.Errorf("%w: %w", made.err(), ctx.Err())
		}
		got, err := r.client.Get(ctx, r.processes, clientv3.WithPrefix())
		if err == nil {
			made.update(got.Kvs)
		}
		if ctx.Err() == nil {
			failure = err
		}
	}
	return len(made.lags), made.err()
}

func (r *ruler) State(ctx context.Context) fleetrule.State {
	var state fleetrule.State
	known := slices.DeleteFunc(slices.Clone(r.known()), func(e rulebook.Entry) bool { return hasExpired(e.Rule) })
	for _, entry := range known {
		if !entry.IsAction() {
			state.Rules = append(state.Rules, entry.Rule)
		}
	}
	got, err := r.client.Txn(clientv3.WithRequireLeader(ctx)).
		Then(clientv3.OpGet(r.rules+rulebook.Head), clientv3.OpGet(r.processes, clientv3.WithPrefix())).Commit()
	if err != nil {
		state.Err = fromEtcd(err)
		return state
	}
	for _, kv := range got.Responses[1].GetResponseRange().Kvs {
		if progress := rulebook.DecodeProgress(string(kv.Key), kv.Value); !progress.Left {
			state.Processes = append(state.Processes, fleetrule.Process{Name: progress.Process, Lag: describeLag(progress, revisionOf(got, 0), known)})
		}
	}
	slices.SortFunc(state.Processes, func(a, b fleetrule.Process) int { return cmp.Compare(a.Name, b.Name) })
	return state
}

func describeLag(progress rulebook.Progress, head int64, entries []rulebook.Entry) string {
	if progress.Revision < head {
		return "it has not applied the last change"
	}
	var lags []string
	for _, entry := range entries {
		if why, _ := progress.Lag(entry.Revision); why != "" {
			lags = append(lags, fmt.Sprintf("%v: %s", entry.Rule, why))
		}
	}
	return strings.Join(lags, "; ")
}
