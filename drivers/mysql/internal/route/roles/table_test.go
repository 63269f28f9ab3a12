package roles

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/gtid"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// stage is a table of the hosts a, b and c, with a clock.
type stage struct {
	*Table
	t    *testing.T
	now  time.Time
	runs [3]string
}

const step = 200 * time.Millisecond

// play runs events such as "a=writable", one each step. "b=replica:7" has GTIDs up to 7, and
// "+3s" lets time pass.
func play(t *testing.T, events string) *stage { return playOn(t, "abc", events) }

func playOn(t *testing.T, order, events string) *stage {
	s := &stage{Table: NewTable(strings.Split(order, "")), t: t, now: start}
	copy(s.runs[:], strings.Split(order, ""))
	s.Begin(s.now)
	for event := range strings.FieldsSeq(events) {
		if pause, err := time.ParseDuration(event); err == nil {
			s.now = s.now.Add(pause)
		} else {
			s.now = s.now.Add(step)
			name, what, _ := strings.Cut(event, "=")
			s.happen(strings.Index(order, name), what)
		}
		s.Decide(s.now)
	}
	return s
}

func (s *stage) happen(i int, what string) {
	switch what {
	case "down":
		s.Unreachable(i, s.now, "no route")
	case "refused":
		s.Refused(i, s.now, "error 1045")
	case "retried":
		s.Retrying(i)
	case "paused":
		s.Barred(i, s.now, Paused)
	case "blocked":
		s.Barred(i, s.now, Blocked)
	case "late":
		s.Unanswered(i, 2*Patience, time.Second)
	case "silent":
		s.Unanswered(i, time.Hour, time.Second)
	case "restarts":
		s.runs[i] += "'"
	case "twin":
		s.runs[i] = s.runs[0]
	case "idle":
		s.Begin(s.now)
	default:
		s.Unanswered(i, 0, time.Second)
		s.Answered(i, s.reading(i, what), s.now)
	}
}

func (s *stage) reading(i int, what string) Reading {
	r := Reading{At: s.now, Run: s.runs[i], Replication: Running}
	what, last, hasGTIDs := strings.Cut(what, ":")
	if isMariaDB := strings.Contains(last, "-"); isMariaDB {
		r.Position = gtid.ParseMariaDB(last)
	} else if hasGTIDs {
		r.Position = gtid.ParseMySQL("origin:1-" + last)
	}
	switch what {
	case "writable":
		r.Writable = true
	case "replica":
	case "ungranted":
		r.Replication = Unknown
	case "slightly":
		r.Lag = 2 * time.Second
	case "behind":
		r.Lag = time.Hour
	case "stopped":
		r.Replication = Stopped
	case "reconnecting":
		r.Replication = Reconnecting
	case "longlost":
		r.Replication, r.Lag = Reconnecting, time.Hour
	case "offline":
		r.Writable, r.OutOfService = true, "offline_mode is ON"
	case "synced":
		r.Writable, r.Galera, r.Uptime = true, Synced, time.Hour
	case "young":
		r.Writable, r.Galera, r.Uptime = true, Synced, 3*time.Second
	case "donor":
		r.Writable, r.Galera = true, Unsynced
	default:
		s.t.Fatalf("unknown event %s", what)
	}
	return r
}

func (s *stage) serving(w Want) (names string) {
	best, _ := s.Best(w, s.now)
	for i, h := range s.hosts {
		if best.Has(i) {
			names += h.name
		}
	}
	return names
}

const (
	calm     = "a=writable b=replica c=replica "
	numbered = "a=writable:5 b=replica:5 c=replica:5 "
	galera   = "a=synced b=synced c=synced "
	maxLag   = 5 * time.Second
)

func TestWhoServes(t *testing.T) {
	for _, c := range []struct {
		name   string
		target Target
		events string
		want   string
	}{
		{"the one writable host", Primary, calm, "a"},
		{"nobody until all have had their say", Primary, "a=writable b=replica", ""},
		{"silence is a say", Primary, "a=writable b=down c=silent", "a"},
		{"so is a refusal", Primary, "c=refused a=writable b=replica", "a"},
		{"unless another account is being tried", Primary, "c=refused c=retried a=writable b=replica", ""},
		{"no guess between two", Primary, "a=writable b=writable c=replica", ""},
		{"two names of one server count once", Primary, "b=twin a=writable b=writable c=replica", "a"},
		{"the incumbent among two", Primary, "a=replica b=writable c=replica a=writable", "b"},
		{"a refusal changes nothing", Primary, calm + "a=refused b=writable", "a"},
		{"nor does a reading that is not renewed", Primary, calm + "+1h", "a"},
		{"nobody after a demotion", Primary, calm + "a=replica", ""},
		{"nor in offline mode", Primary, calm + "a=offline", ""},
		{"a dead incumbent has no claim", Primary, calm + "a=down b=writable a=writable", "b"},
		{"nor has one that restarted unseen", Primary, calm + "a=idle a=restarts b=writable c=replica a=writable", ""},
		{"but it serves if it is alone", Primary, calm + "a=restarts a=writable", "a"},
		{"after a rest the incumbent answers first", Primary, calm + "a=idle b=writable c=replica", ""},
		{"and need not wait for the others", Primary, calm + "a=idle a=writable", "a"},
		{"nor need its successor", Primary, calm + "a=idle a=replica b=writable", "b"},
		{"a silent incumbent is better than none", Primary, calm + "a=silent", "a"},
		{"it yields to a promotion", Primary, calm + "b=writable a=silent", "b"},
		{"but not to a rival", Primary, calm + "b=writable a=writable a=silent b=writable", "a"},
		{"until it is down", Primary, calm + "b=writable a=writable a=down", "b"},
		{"and the rival then keeps the role", Primary, calm + "b=writable a=writable a=down a=writable", "b"},
		{"a rival that was fenced can be promoted", Primary, calm + "b=writable a=writable b=replica a=silent b=writable", "b"},
		{"a paused primary serves nobody", Primary, calm + "a=paused", ""},
		{"it yields to a host that has become writable since", Primary, calm + "a=paused b=writable a=paused", "b"},
		{"and not to one that was before", Primary, calm + "b=writable a=paused b=writable", ""},
		{"not after a rest either", Primary, calm + "b=writable a=paused a=idle a=paused b=writable c=replica", ""},
		{"it has its role when it is resumed", Primary, calm + "b=writable a=paused a=writable", "a"},
		{"a blocked primary yields likewise", Primary, calm + "a=blocked b=writable", "b"},

		{"all replicas", Replica, calm, "bc"},
		{"not one that lags", Replica, calm + "b=behind", "c"},
		{"until it has caught up", Replica, calm + "b=behind b=replica", "bc"},
		{"not a stopped or writable one", Replica, calm + "b=stopped c=writable", ""},
		{"not a paused or blocked one", Replica, calm + "b=paused c=blocked", ""},
		{"not one whose reading is not renewed", Replica, calm + "b=refused +3s c=replica", "c"},
		{"not a late one", Replica, calm + "b=late", "c"},
		{"unless all are", Replica, calm + "b=late c=silent", "bc"},
		{"one without its primary, for a while", Replica, calm + "c=down b=reconnecting", "b"},
		{"but not for longer than the limit", Replica, calm + "c=down b=reconnecting +5s b=reconnecting", ""},
		{"also if it was found so", Replica, "a=down b=reconnecting", "b"},
		{"likewise for a while", Replica, "a=down b=reconnecting +5s b=reconnecting", ""},
		{"which a rest does not renew", Replica, "a=down b=reconnecting +1m a=idle b=reconnecting", ""},
		{"not if it says that it has long been so", Replica, "a=down b=longlost", ""},
		{"nor if writes go on, and nobody knows since when", Replica, "a=writable b=reconnecting", ""},
		{"replicas before the primary", PreferReplica, calm + "b=down", "c"},
		{"the primary before a late one", PreferReplica, calm + "b=behind c=late", "a"},
		{"and before one that does not answer after a rest", PreferReplica, calm + "a=idle a=writable", "a"},

		{"GTIDs show a silent link", Replica, numbered + "a=writable:9 +5s a=writable:9 b=replica:5 c=replica:9", "c"},
		{"with no grant", Replica, numbered + "a=writable:9 +5s a=writable:9 b=ungranted:5 c=ungranted:9", "c"},
		{"one that never has the newest mark is within the limit", Replica, numbered + "+4s a=writable:6 +2s a=writable:7 b=replica:6", "b"},
		{"an idle primary makes nobody lag", Replica, numbered + "+1h a=writable:5 b=replica:5", "b"},
		{"a claim of no lag is no proof", Replica, "a=writable:9 b=replica:5 c=replica:9", "c"},
		{"an admission of some will do at first", Replica, "a=writable:9 b=slightly:5 c=behind:5", "b"},
		{"a lost primary may have taken writes", Replica, numbered + "a=silent +6s b=replica:5", ""},
		{"a paused one leaves it to the replicas' word", Replica, numbered + "a=paused +6s b=replica:5", "b"},
		{"but what they lack still counts", Replica, numbered + "a=writable:9 a=paused +6s b=replica:5 c=replica:9", "c"},
		{"a lost write is not waited for", Replica, numbered + "a=writable:9 a=down b=writable:6 +6s b=writable:6 c=replica:6", "c"},

		{"the first, whoever answers first", Any, "c=writable b=writable a=writable", "a"},
		{"a writable one", Any, "a=replica b=writable c=writable", "b"},
		{"or else any", Any, "a=down b=replica c=replica", "b"},
		{"no way back", Any, "a=writable b=writable c=writable a=silent a=writable", "b"},
		{"not a paused one", Any, "a=writable b=writable c=writable a=paused", "b"},
		{"nobody if all are down", Any, "a=writable b=down c=down a=down", ""},
		{"on Galera, not a donor", Any, galera + "a=donor", "b"},
		{"unless all are", Any, "a=donor b=donor c=donor", "a"},
		{"not one that has just come back", Any, galera + "a=down a=synced +9s a=synced", "b"},
		{"until it has been synced for a while", Any, galera + "a=down a=synced +10s a=synced", "a"},
		{"a new process sees that it has just started", Any, "a=young b=synced c=synced", "b"},
		{"all are young in a new cluster", Any, "c=young b=young a=young", "a"},
		{"one of its nodes stands in for the primary", PreferReplica, galera, "a"},
	} {
		if got := play(t, c.events).serving(Want{Target: c.target, MaxLag: maxLag}); got != c.want {
			t.Errorf("%s: after %s, %q serves, want %q", c.name, c.events, got, c.want)
		}
	}
}

func TestOnlyGaleraIgnoresTheOrderOfTheList(t *testing.T) {
	for events, want := range map[string]string{galera: "a", "a=writable b=writable c=writable": "c"} {
		if got := playOn(t, "cba", events).serving(Want{Target: Any}); got != want {
			t.Errorf("after %s, %q serves, want %q", events, got, want)
		}
	}
}

func TestWhoHasWhatWasCommitted(t *testing.T) {
	const before = numbered + "+1s " // The write is in that second.
	wrote := start.Add(time.Second)
	for events, want := range map[string]string{
		before:                              "a",
		before + "b=replica:6":              "a",
		before + "a=writable:6":             "a",
		before + "a=writable:6 b=replica:6": "b",
		before + "b=replica:6 a=writable:6": "b",
		before + "a=writable:6 b=replica:6 b=restarts b=replica:5": "a",
		calm + "+1s a=writable b=replica":                          "a",
		"+2s a=writable:5 b=replica:5":                             "", // c may be the real primary.
		"+2s a=writable:5 b=replica:5 c=writable:9 a=down":         "c",
	} {
		if got := play(t, events).serving(Want{Target: PreferReplica, MaxLag: Endless, After: wrote}); got != want {
			t.Errorf("after %s, %q serves, want %q", events, got, want)
		}
	}
}

func TestAReplicaFarBehindIsMeasuredWithFewMarks(t *testing.T) {
	s := play(t, numbered)
	const behind = 500
	for n := 6; n < 2000; n++ {
		s.now = s.now.Add(time.Second)
		s.happen(0, fmt.Sprint("writable:", n))
		s.happen(1, fmt.Sprint("replica:", max(n-50, 5)))
		s.happen(2, fmt.Sprint("replica:", max(n-behind, 5)))
		s.Decide(s.now)
	}
	near, far := s.Status(1, Want{}, s.now), s.Status(2, Want{}, s.now)
	if near.Lag != 50*time.Second || far.Lag < behind*time.Second || len(s.marks.all) > maxMarks {
		t.Errorf("the lags are %v and %v, with %d marks", near.Lag, far.Lag, len(s.marks.all))
	}
}

func TestAnUnknownLagIsNotShownAsNone(t *testing.T) {
	for events, known := range map[string]bool{
		calm: true, numbered + "b=ungranted:5": true,
		calm + "b=ungranted": false, calm + "b=down": false, calm + "+1m": false, "a=writable:9 b=replica:5": false,
	} {
		s := play(t, events)
		if got := s.Status(1, Want{Target: Primary}, s.now); got.LagKnown != known || got.Lag != 0 {
			t.Errorf("after %s, the status is %+v", events, got)
		}
	}
}

func TestTheAdviceFitsTheHosts(t *testing.T) {
	for _, c := range []struct {
		target       Target
		events, want string
	}{
		{Primary, "a=replica b=replica c=replica", "make exactly one host writable"},
		{Primary, "a=writable b=writable c=replica", "make exactly one host writable"},
		{Primary, "a=writable b=replica", "c has not answered yet; the first choice waits"},
		{Primary, calm + "a=silent", "check the servers"},
		{Primary, calm + "a=down", "check the servers"},
		{Primary, calm + "a=paused", "Registry.Resume"},
		{Primary, "a=refused b=replica c=replica", "an account that each host lets in"},
		{Primary, galera, "set target=any"},
		{Replica, galera, "set target=any"},
		{Replica, calm + "b=behind c=stopped", "mend the replication"},
		{Replica, calm + "b=paused c=paused", "Registry.Resume"},
	} {
		s := play(t, c.events)
		if got := s.Explain(Want{Target: c.target, MaxLag: maxLag}, s.now); !strings.Contains(got, c.want) {
			t.Errorf("after %s, the error lacks %q: %s", c.events, c.want, got)
		}
	}
}

func TestAnOlderReadingIsIgnored(t *testing.T) {
	s := play(t, "b=replica c=replica a=replica")
	s.Answered(0, Reading{At: start, Writable: true}, s.now)
	if s.Decide(s.now); s.Primary() != None {
		t.Error("a reading from before the demotion has undone it")
	}
}
