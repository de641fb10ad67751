package simulator

import (
	"slices"
	"sort"
)

// Each of PTX's state spaces has a window in one address space, so converting
// an address to a generic one changes nothing.
const (
	sharedBase    = 1 << 24
	localBase     = 2 << 24
	parameterBase = 3 << 24
	globalBase    = 1 << 40
)

// memory is the card's global memory.
type memory struct {
	allocations []allocation // by address
	used        int
	// next is the offset of the next allocation. Addresses are never used twice.
	next   uint64
	recent allocation
}

type allocation struct {
	start uint64
	data  []byte
}

func (a allocation) holds(address uint64, n int) bool {
	return address >= a.start && address-a.start+uint64(n) <= uint64(len(a.data))
}

// poison fills data with what is NaN in every type of float.
func poison(data []byte) {
	for done := copy(data, "\xff"); done < len(data); done *= 2 {
		copy(data[done:], data[:done])
	}
}

func (m *memory) allocate(bytes int) allocation {
	const mostPoisoned, gap = 16 << 20, 1 << 20
	if bytes > memoryBytes-m.used {
		fail(outOfMemory, "out of memory")
	}
	a := allocation{globalBase + m.next, make([]byte, bytes)}
	poison(a.data[:min(bytes, mostPoisoned)])
	m.allocations, m.used, m.next = append(m.allocations, a), m.used+bytes, m.next+uint64(bytes/gap+2)*gap
	return a
}

// index finds the allocation that starts at or before an address, and is -1 if there is none.
func (m *memory) index(address uint64) int {
	return sort.Search(len(m.allocations), func(i int) bool { return m.allocations[i].start > address }) - 1
}

func (m *memory) free(address uint64) {
	i := m.index(address)
	if i < 0 || m.allocations[i].start != address {
		fail(invalidValue, "%#x is not allocated", address)
	}
	m.used -= len(m.allocations[i].data)
	m.allocations, m.recent = slices.Delete(m.allocations, i, i+1), allocation{}
}

// global returns n bytes of one allocation.
func (m *memory) global(address uint64, n int) []byte {
	if !m.recent.holds(address, n) {
		i := m.index(address)
		if i < 0 || !m.allocations[i].holds(address, n) {
			fail(illegalAddress, "%d bytes at %#x are in no allocation", n, address)
		}
		m.recent = m.allocations[i]
	}
	return m.recent.data[address-m.recent.start:][:n]
}
