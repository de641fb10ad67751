package pool

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"kiln/kernels"
)

// A ledger is a device that only counts.
type ledger struct {
	kernels.Device
	next, used, capacity int
}

func (l *ledger) Name() string                   { return "ledger" }
func (l *ledger) Capacity() int64                { return int64(l.capacity) }
func (l *ledger) Available() int64               { return int64(l.capacity - l.used) }
func (l *ledger) Free(_ kernels.Addr, bytes int) { l.used -= bytes }

func (l *ledger) Alloc(bytes int) (kernels.Addr, error) {
	if l.used+bytes > l.capacity {
		return 0, kernels.ErrOutOfMemory
	}
	l.used, l.next = l.used+bytes, l.next+bytes
	return kernels.Addr(alignment + l.next - bytes), nil
}

func take(t *testing.T, p *Pool, bytes int) *Buffer {
	t.Helper()
	b := &Buffer{Bytes: bytes}
	p.Add(b)
	if err := p.Place(b.ID); err != nil {
		t.Fatal(err)
	}
	return b
}

func TestGarbageStaysWithinTheBudget(t *testing.T) {
	device := &ledger{capacity: 1 << 30}
	p := New(device, false)
	for range 500 {
		take(t, p, 1<<20)
	}
	if device.used > 20<<20 {
		t.Errorf("500 dead buffers of 1 MiB took %d MiB", device.used>>20)
	}
}

func TestRunningOutFirstReturnsTheDeadAndTheIdle(t *testing.T) {
	p := New(&ledger{capacity: 16 << 20}, false)
	p.Release(take(t, p, 6<<20).ID)
	take(t, p, 7<<20)
	kept, more := take(t, p, 15<<20), &Buffer{Bytes: 2 << 20}
	p.Add(more)
	if err := p.Place(more.ID); !errors.Is(err, kernels.ErrOutOfMemory) || p.HasRoom(2<<20) {
		t.Errorf("got %v", err)
	}
	take(t, p, 1<<20)
	runtime.KeepAlive(kept)
}

func TestLiveBuffersNeverOverlap(t *testing.T) {
	random, p := rand.New(rand.NewPCG(1, 1)), New(&ledger{capacity: 256 << 20}, false)
	addr := func(b *Buffer) kernels.Addr { return p.Entry(b.ID).Addr() }
	var live []*Buffer
	for turn := range 3000 {
		live = append(live, take(t, p, 1+random.IntN(1<<random.IntN(20))))
		if i := random.IntN(40); i < len(live) {
			if random.IntN(2) == 0 {
				p.Release(live[i].ID)
			}
			live = slices.Delete(live, i, i+1)
		}
		slices.SortFunc(live, func(a, b *Buffer) int { return int(addr(a)) - int(addr(b)) })
		for i := 1; i < len(live); i++ {
			if addr(live[i-1])+kernels.Addr(live[i-1].Bytes) > addr(live[i]) {
				t.Fatalf("at turn %d, %+v overlaps %+v", turn, live[i-1], live[i])
			}
		}
	}
	p.Collect()
	want := 0
	for _, b := range live {
		want += b.Bytes
	}
	if inUse, _, _ := p.Stats(); inUse != int64(want) {
		t.Errorf("%d bytes are in use, want %d", inUse, want)
	}
}

func TestAPinnedBufferKeepsItsMemoryThoughDead(t *testing.T) {
	p := New(&ledger{capacity: 1 << 30}, false)
	id := take(t, p, 1000).ID
	p.Entry(id).Pin = 1
	p.Collect()
	if inUse, _, _ := p.Stats(); !p.Entry(id).Dead() || inUse != 1000 {
		t.Errorf("while pinned, dead is %v and %d bytes are in use", p.Entry(id).Dead(), inUse)
	}
	p.Unpin(id)
	if inUse, _, _ := p.Stats(); inUse != 0 {
		t.Errorf("afterwards %d bytes are in use", inUse)
	}
}

func TestTheArenaRepeatsItsAddress(t *testing.T) {
	p := New(&ledger{capacity: 1 << 30}, false)
	var addrs []kernels.Addr
	for _, bytes := range []int{1 << 20, 1000, 1 << 20} {
		addr, giveBack, err := p.Borrow(bytes)
		if err != nil {
			t.Fatal(err)
		}
		giveBack()
		addrs = append(addrs, addr)
		take(t, p, 1<<20)
	}
	if len(slices.Compact(addrs)) != 1 {
		t.Errorf("got %v", addrs)
	}
}

func TestCollectFindsAllTheDeadOnFewCoresAndOnMany(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, cores := range []int{1, spareCores} {
		runtime.GOMAXPROCS(cores)
		p := New(&ledger{capacity: 1 << 30}, false)
		for range 20 {
			kept := take(t, p, 256)
			for range 100 {
				take(t, p, 256)
			}
			if p.Collect(); p.inUse != 256 || p.Entry(kept.ID).Dead() {
				t.Fatalf("on %d cores, %d bytes are in use, want 256", cores, p.inUse)
			}
			runtime.KeepAlive(kept)
		}
	}
}
