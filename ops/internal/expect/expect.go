// Package expect has the checks that the tests of nn, optim, diffusion, models
// and train share.
package expect

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/tensorio"
)

// Precision starts the test at p and at seed 1, and restores the modes after it.
func Precision(t testing.TB, p ops.Precision) {
	modes := ops.CurrentModes()
	t.Cleanup(func() { ops.SetModes(modes) })
	ops.SetPrecision(p)
	ops.Seed(1)
}

// Close checks that no element is further from want than tolerance times want's largest.
func Close(t testing.TB, what string, got, want *ops.Tensor, tolerance float64) {
	t.Helper()
	if !slices.Equal(got.Shape(), want.Shape()) {
		t.Errorf("%s has shape %v, want %v", what, got.Shape(), want.Shape())
		return
	}
	var worst, largest float64
	wanted := want.Floats()
	for i, value := range got.Floats() {
		worst = max(worst, math.Abs(float64(value)-float64(wanted[i])))
		largest = max(largest, math.Abs(float64(wanted[i])))
	}
	if !(worst <= tolerance*largest) {
		t.Errorf("%s is off by %.3g, which is %.3g of its largest value; want at most %g", what, worst, worst/largest, tolerance)
	}
}

// Near checks that got is within a relative tolerance of want.
func Near(t testing.TB, what string, got, want, tolerance float64) {
	t.Helper()
	if got != want && !(math.Abs(got-want) <= tolerance*math.Abs(want)) {
		t.Errorf("%s is %v, want %v within %g", what, got, want, tolerance)
	}
}

// Equal checks that got prints as want.
func Equal(t testing.TB, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s is %s, want %s", what, text, want)
	}
}

// Panic checks that f panics with an *ops.Error that mentions want.
func Panic(t testing.TB, want string, f func()) {
	t.Helper()
	defer func() {
		t.Helper()
		failure := recover()
		if err, ok := failure.(*ops.Error); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got the panic %v, want an *ops.Error with %q", failure, want)
		}
	}()
	f()
	ops.Synchronize()
}

// Error checks that err mentions each of wants.
func Error(t testing.TB, err error, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}

// OK ends the test on an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Arrays reads a fixture, a .npz or a safetensors file.
func Arrays(t testing.TB, path string) map[string]*ops.Tensor {
	t.Helper()
	if strings.HasSuffix(path, ".npz") {
		arrays, err := tensorio.ReadNPZ(path)
		OK(t, err)
		return arrays
	}
	arrays, _, err := tensorio.ReadSafetensors(path)
	OK(t, err)
	return arrays
}
