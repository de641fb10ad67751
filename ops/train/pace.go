package train

import (
	"math"
	"time"
)

const (
	// maxQueued bounds the work that waits on the device, and so the delay of an interrupt.
	maxQueued = 80 * time.Millisecond
	// paceMemory is about how far back the estimate of a step's time looks.
	paceMemory = 20 * time.Second
)

// A stepClock times steps, which it can do only when the host has waited for the device.
type stepClock struct {
	settled time.Time     // the latest such wait
	unread  int           // the steps since
	latest  time.Duration // the mean time of a step between the last two waits

	seconds, steps float64 // sums in which old steps fade
}

func newStepClock() stepClock { return stepClock{settled: time.Now(), latest: maxQueued} }

// stepped counts a step, and reports whether it is time to wait for the device.
func (c *stepClock) stepped() bool {
	c.unread++
	return time.Duration(c.unread)*c.latest >= maxQueued || time.Since(c.settled) >= maxQueued
}

// settle notes that the device has caught up.
func (c *stepClock) settle() {
	took := time.Since(c.settled)
	fading := math.Exp(-took.Seconds() / paceMemory.Seconds())
	c.seconds, c.steps = fading*c.seconds+took.Seconds(), fading*c.steps+float64(c.unread)
	c.settled, c.unread, c.latest = time.Now(), 0, took/time.Duration(max(c.unread, 1))
}

// exclude leaves the time since then out of the pace.
func (c *stepClock) exclude(since time.Time) { c.settled = c.settled.Add(time.Since(since)) }

func (c *stepClock) pace() time.Duration {
	return time.Duration(c.seconds / max(c.steps, 1) * float64(time.Second))
}
