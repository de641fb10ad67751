// Package atomic stands for the generic part of the standard one in cells.
package atomic

import (
	"sync/atomic"
	"unsafe"
)

// Pointer is laid out as [atomic.Pointer] is.
type Pointer[T any] struct{ address unsafe.Pointer }

// Load is [atomic.Pointer.Load].
func (p *Pointer[T]) Load() *T { return (*T)(atomic.LoadPointer(&p.address)) }

// Store is [atomic.Pointer.Store].
func (p *Pointer[T]) Store(to *T) { p.Swap(to) }

// Swap is [atomic.Pointer.Swap].
func (p *Pointer[T]) Swap(to *T) *T { return (*T)(atomic.SwapPointer(&p.address, unsafe.Pointer(to))) }

// CompareAndSwap is [atomic.Pointer.CompareAndSwap].
func (p *Pointer[T]) CompareAndSwap(from, to *T) bool {
	return atomic.CompareAndSwapPointer(&p.address, unsafe.Pointer(from), unsafe.Pointer(to))
}
