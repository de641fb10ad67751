package ops

import (
	"math"

	"kiln/kernels/cpu"
)

// Floats copies out t's elements, of any type, in row-major order.
func (t *Tensor) Floats() []float32 { return read[float32]("Floats", t, Float32) }

// Ints copies out t's elements in row-major order, truncating floats.
func (t *Tensor) Ints() []int { return read[int]("Ints", t, Int64) }

// Bools reports for each of t's elements, in row-major order, whether it is not zero.
func (t *Tensor) Bools() []bool { return read[bool]("Bools", t, Bool) }

// Bytes copies out t's elements as they are: little-endian, in row-major order.
func (t *Tensor) Bytes() []byte { return read[byte]("Bytes", t, t.present("Bytes").dtype) }

func read[T float32 | int | bool | byte](op string, t *Tensor, dtype DType) []T {
	c := begin(op, t)
	defer c.end()
	dense := c.contiguous(t, dtype)
	c.needHostRoom(t.count() * dtype.Size())
	values := make([]T, t.count()*dtype.Size()/len(bytesOf(make([]T, 1))))
	if len(values) > 0 {
		backend.Download(bytesOf(values), dense.view().Addr)
		raiseLateFault()
	}
	return values
}

// needHostRoom comes before a large slice is made, as Go does not survive running out.
func (c *call) needHostRoom(bytes int) {
	const small = 16 << 20
	if bytes <= small || cpu.HostRoom(bytes) == nil {
		return
	}
	EmptyCache()
	if err := cpu.HostRoom(bytes); err != nil {
		c.failf("%v; copy out a Slice at a time", err)
	}
}

// Item returns the value of a tensor that has one element.
func (t *Tensor) Item() float64 {
	if t.present("Item").count() != 1 {
		panic(Errorf("Item", "needs a tensor of one element, got shape %v", t.shape))
	}
	if t.dtype == Int64 {
		return float64(read[int]("Item", t, Int64)[0])
	}
	return float64(read[float32]("Item", t, Float32)[0])
}

// At returns the element at index, which has one position for each axis.
func (t *Tensor) At(index ...int) float64 {
	c := begin("At", t)
	defer c.end()
	if len(index) != t.rank() {
		c.failf("needs %d indices for shape %v, got %d", t.rank(), t.shape, len(index))
	}
	return c.element(t, index).Item()
}

// Stats describes a tensor's finite values, and counts the rest. With no finite
// value the statistics are NaN.
type Stats struct {
	// Std divides by the count, not by one less.
	Min, Max, Mean, Std float64
	NaNs, Infs          int
}

// Stats describes t's values. They are computed on the device.
func (t *Tensor) Stats() Stats {
	c := begin("Stats", t)
	defer c.end()
	if t.count() == 0 {
		return Stats{Min: math.NaN(), Max: math.NaN(), Mean: math.NaN(), Std: math.NaN()}
	}
	s := backend.Summarize(t.view())
	raiseLateFault()
	return Stats{s.Min, s.Max, s.Mean, math.Sqrt(s.Variance), s.NaNs, s.Infs}
}

// Histogram counts t's values in equal bins over [lo, hi], on the device. The last
// bin holds hi, and values outside are not counted.
func (t *Tensor) Histogram(lo, hi float64, bins int) []int {
	const maxBins = 1 << 20
	c := begin("Histogram", t)
	defer c.end()
	if width := hi - lo; width <= 0 || math.IsNaN(width) || math.IsInf(width, 0) || bins < 1 || bins > maxBins {
		c.failf("needs finite lo < hi and 1 to %d bins, got [%g, %g] and %d", maxBins, lo, hi, bins)
	}
	if t.count() == 0 {
		return make([]int, bins)
	}
	counts := backend.Histogram(t.view(), lo, hi, bins)
	raiseLateFault()
	return counts
}
