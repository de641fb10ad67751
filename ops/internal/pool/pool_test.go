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
	copies               []kernels.Transfer
}

func (l *ledger) Name() string                      { return "ledger" }
func (l *ledger) Capacity() int64                   { return int64(l.capacity) }
func (l *ledger) Free(_ kernels.Addr, bytes int)    { l.used -= bytes }
func (l *ledger) CopyAll(copies []kernels.Transfer) { l.copies = copies }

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
	if err := p.Take(b); err != nil {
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
	p.Release(take(t, p, 6<<20))
	take(t, p, 7<<20)
	kept := take(t, p, 15<<20)
	if err := p.Take(&Buffer{Bytes: 2 << 20}); !errors.Is(err, kernels.ErrOutOfMemory) {
		t.Errorf("got %v", err)
	}
	take(t, p, 1<<20)
	runtime.KeepAlive(kept)
}

func TestLiveBuffersNeverOverlap(t *testing.T) {
	random, p := rand.New(rand.NewPCG(1, 1)), New(&ledger{capacity: 256 << 20}, false)
	var arena Arena
	var live []*Buffer
	for turn := range 3000 {
		switch turn % 100 {
		case 0:
			p.BeginArena(&arena)
		case 50:
			p.EndArena(random.IntN(2) == 0)
		}
		live = append(live, take(t, p, 1+random.IntN(1<<random.IntN(20))))
		if i := random.IntN(40); i < len(live) {
			if random.IntN(2) == 0 {
				p.Release(live[i])
			}
			live = slices.Delete(live, i, i+1)
		}
		slices.SortFunc(live, func(a, b *Buffer) int { return int(a.Addr) - int(b.Addr) })
		for i := 1; i < len(live); i++ {
			if live[i-1].Addr+kernels.Addr(live[i-1].Bytes) > live[i].Addr {
				t.Fatalf("at turn %d, %+v overlaps %+v", turn, live[i-1], live[i])
			}
		}
	}
	p.CloseArena(&arena)
	p.Collect()
	want := 0
	for _, b := range live {
		want += b.Bytes
	}
	if inUse, _, _ := p.Stats(); inUse != int64(want) {
		t.Errorf("%d bytes are in use, want %d", inUse, want)
	}
}

func TestAnArenaRepeatsItsAddresses(t *testing.T) {
	device := &ledger{capacity: 1 << 30}
	p := New(device, false)
	var arena Arena
	var first []kernels.Addr
	for range 3 {
		p.BeginArena(&arena)
		a, b := take(t, p, 1000), take(t, p, 1000)
		addrs := []kernels.Addr{a.Addr, b.Addr}
		p.Release(a)
		c := take(t, p, 1000)
		addrs = append(addrs, c.Addr)
		p.Release(c)
		p.EndArena(true)
		if first == nil {
			first = addrs
		}
		if want := []kernels.Transfer{{Dst: b.Addr, Src: addrs[1], Bytes: 1000}}; !slices.Equal(addrs, first) || !slices.Equal(device.copies, want) {
			t.Errorf("got addresses %v and copies %v, want %v and %v", addrs, device.copies, first, want)
		}
	}
}
