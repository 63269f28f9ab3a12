package protocol

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func wants(budget, weight int, sockets ...int) queue {
	var q queue
	for _, n := range sockets {
		r := Record{Budget: budget, Weight: weight}.wanting(n)
		q = append(q, &r)
	}
	return q
}

func sum(ns []int) (total int) {
	for _, n := range ns {
		total += n
	}
	return total
}

func TestTargets(t *testing.T) {
	for name, c := range map[string]struct {
		q    queue
		want []int
	}{
		"room to spare":              {wants(100, 1, 0, 5, 10), []int{1, 11, 21}},
		"need before ceilings":       {wants(40, 1, 0, 5, 300), []int{0, 5, 35}},
		"remainder by turn":          {wants(11, 1, 300, 300, 300), []int{4, 4, 3}},
		"more members than sockets":  {wants(2, 1, 300, 0, 1, 1), []int{1, 0, 1, 0}},
		"whole connections":          {wants(20, 6, 60, 60), []int{12, 6}},
		"no half connection":         {wants(5, 2, 8, 8, 8), []int{2, 2, 0}},
		"heavy beside light":         {append(wants(10, 1, 300), wants(10, 8, 16)...), []int{2, 8}},
		"light ones in a heavy pool": {wants(100, 34, 60, 60), []int{50, 50}},
		"heavier than the budget":    {append(wants(4, 6, 6), wants(4, 1, 9)...), []int{0, 4}},
		"smallest budget":            {append(wants(40, 1, 99), wants(10, 1, 99)...), []int{5, 5}},
	} {
		if got := c.q.targets(); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func anyQueue(t *rapid.T) queue {
	budget := rapid.IntRange(1, 200).Draw(t, "budget")
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) *Record {
		r := Record{
			Budget: budget + rapid.IntRange(0, 3).Draw(t, "extra"),
			Held:   rapid.IntRange(0, 12).Draw(t, "held"),
			Weight: rapid.SampledFrom([]int{1, 1, 2, 6, 34}).Draw(t, "weight"),
		}.wanting(rapid.IntRange(0, 120).Draw(t, "want"))
		return &r
	}), 1, 24).Draw(t, "queue")
}

func TestTargetsAreUsableAndMaxMinFair(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := anyQueue(t)
		targets := q.targets()
		spare := q.budget()
		for i, r := range q {
			spare -= min(targets[i], r.Want)
		}
		if sum(targets) > q.budget() {
			t.Fatalf("%v exceed %d", targets, q.budget())
		}
		for i, r := range q {
			if n := targets[i]; n > r.Ceiling || n > 0 && (n < r.Weight || (n-r.Weight)%r.Step != 0) {
				t.Fatalf("%+v cannot use %d", *r, n)
			}
			next := max(r.Weight, targets[i]+r.Step)
			if next > r.Want {
				continue
			}
			if next-targets[i] <= spare {
				t.Fatalf("%+v gets %d while %d are not needed", *r, targets[i], spare)
			}
			for j, other := range q {
				// Another's last step must not be one that would serve this member better.
				if targets[j] > max(other.Weight, next) && other.Step >= next-targets[i] && targets[i] > 0 {
					t.Fatalf("%+v gets %d while %+v gets %d", *r, targets[i], *other, targets[j])
				}
			}
		}
	})
}

func TestClaimsTakeOnlyWhatIsFree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := anyQueue(t)
		targets := q.targets()
		if rapid.Bool().Draw(t, "blocked") {
			targets = q.around(targets)
		}
		taken := 0
		for i, claim := range q.claims(targets) {
			if held := q[i].Held; claim < held || claim > max(held, targets[i]) || claim > held && claim < q[i].Weight {
				t.Fatalf("%+v with target %d claims %d", *q[i], targets[i], claim)
			}
			taken += claim - q[i].Held
		}
		if taken > max(q.free(), 0) {
			t.Fatalf("%d claimed, %d free", taken, q.free())
		}
	})
}
