package rulebook

import "testing"

func TestABookNoticesWhatCameAndWentUnseen(t *testing.T) {
	keys := version1(t)
	hold, retire := keys[5], keys[7]
	hold.Revision, retire.Revision = 11, 11
	head := func(revision int64) Key { return Key{ID: Head, Revision: revision} }
	retires := func(writes int64) Key { return Key{ID: Retires, Revision: 11, Writes: writes} }

	for name, c := range map[string]struct {
		happen func(*Book)
		want   Gaps
	}{
		"a reading with no change":      {func(b *Book) { b.Load(20, []Key{head(10), retires(3)}) }, Gaps{}},
		"a reading after a change":      {func(b *Book) { b.Load(20, []Key{head(12), retires(3)}) }, Gaps{Hold: true}},
		"a hold that stands":            {func(b *Book) { b.Put(hold) }, Gaps{}},
		"a hold within one batch":       {func(b *Book) { b.Put(hold); b.Delete(hold.ID, 12) }, Gaps{Hold: true}},
		"a Retire that is still stored": {func(b *Book) { b.Put(retire); b.Put(retires(4)) }, Gaps{}},
		"two, of which one is stored":   {func(b *Book) { b.Load(20, []Key{head(12), retire, retires(5)}) }, Gaps{Hold: true, Retire: true}},
		"one after etcd lost its data":  {func(b *Book) { b.Load(3, []Key{head(2), retires(1)}) }, Gaps{Hold: true, Retire: true}},
	} {
		b := NewBook(clean)
		b.Load(10, []Key{head(10), retires(3)})
		if gaps := b.TakeGaps(); gaps != (Gaps{Hold: true}) {
			t.Fatalf("a new process has missed %+v; it may have old routes, but no Retire was meant for it", gaps)
		}
		c.happen(b)
		if gaps, again := b.TakeGaps(), b.TakeGaps(); gaps != c.want || again != (Gaps{}) {
			t.Errorf("%s: got %+v and then %+v, want %+v once", name, gaps, again, c.want)
		}
	}
}
