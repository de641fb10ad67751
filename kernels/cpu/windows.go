package cpu

import (
	"kiln/kernels"
	"kiln/kernels/cpu/internal/simd"
)

// An image is a batch of them, as a matrix with a row for each pixel.
type image struct {
	matrix
	samples, height, width, channels int
}

func imageOf(v kernels.View) image {
	if !v.Present() {
		return image{}
	}
	return image{rowsOf(v, v.Shape[1]), v.Shape[0], v.Shape[2], v.Shape[3], v.Shape[1]}
}

func (im image) pixel(sample, row, col int) matrix {
	return im.at((sample*im.height+row)*im.width+col, 0)
}

// A sweep slides a window along one axis. A stop is a position of the window, and so of the output,
// and a tap is a position in the filter. At stop i, tap t reads
// position origin + i·stride + t·dilation, which may be outside the image.
type sweep struct{ stops, taps, origin, stride, dilation int }

// reach returns how many positions n neighbouring stops cover.
func (s sweep) reach(n int) int { return (n-1)*s.stride + (s.taps-1)*s.dilation + 1 }

// windows slide over an image: down, and across.
type windows struct {
	image
	down, across sweep
}

func windowsOf(x, y, w kernels.View, c kernels.Conv) windows {
	along := func(axis int) sweep {
		return sweep{y.Shape[2+axis], w.Shape[2+axis], -c.Padding[axis], c.Stride[axis], c.Dilation[axis]}
	}
	return windows{imageOf(x), along(0), along(1)}
}

func (v windows) stops() int { return v.samples * v.down.stops * v.across.stops }
func (v windows) taps() int  { return v.down.taps * v.across.taps }

// slice keeps n channels.
func (v windows) slice(first, n int) windows {
	v.matrix, v.channels = v.at(0, first), n
	return v
}

func (v windows) isDepthwise(groups, outputs int) bool {
	return groups > 1 && groups == v.channels && groups == outputs
}

// narrows reports whether many channels become too few to fill a vector, at a stride of 1.
func (v windows) narrows(groups, outputs int) bool {
	return outputs <= 8*groups && v.channels >= 16*groups && v.down.stride == 1 && v.across.stride == 1
}

// A patch is some neighbouring stops: whole samples, whole rows of one, or a piece of a row.
type patch struct{ sample, samples, row, rows, col, cols int }

func (p patch) stops() int { return p.samples * p.rows * p.cols }

type patching struct{ samples, rows, cols cut }

// patches makes patches of at most so many stops.
func (v windows) patches(most int) patching {
	height, width := v.down.stops, v.across.stops
	return patching{evenCut(v.samples, most/(height*width), 1), evenCut(height, most/width, 1), evenCut(width, most, 1)}
}

func (g patching) count() int { return g.samples.count() * g.rows.count() * g.cols.count() }

func (g patching) patch(i int) (p patch) {
	p.col, p.cols = g.cols.piece(i % g.cols.count())
	i /= g.cols.count()
	p.row, p.rows = g.rows.piece(i % g.rows.count())
	p.sample, p.samples = g.samples.piece(i / g.rows.count())
	return p
}

// A band is a float32 copy of all that a patch reads, with its padding. Its rows are pixels.
type band struct {
	simd.Mat
	// lines holds the offset of the first window of each of the patch's rows,
	// and taps the offset of each tap in a window.
	lines, taps []int
	// step is the distance to the next window in a row, and pitch to the pixel below.
	step, pitch int
}

func (w *worker) band(v windows, p patch) band {
	height, width := v.down.reach(p.rows), v.across.reach(p.cols)
	top, left := v.down.origin+p.row*v.down.stride, v.across.origin+p.col*v.across.stride
	first, end := max(0, -left), min(width, v.width-left) // the columns that are not padding
	b := band{w.mat(p.samples*height*width, v.channels), take[int](w, p.samples*p.rows), take[int](w, v.taps()), v.across.stride * v.channels, width * v.channels}
	for sample := range p.samples {
		for row := range height {
			line := b.At((sample*height+row)*width, 0)
			values := line.Row(0, width*v.channels)
			if !within(int64(top+row), v.height) || first >= end {
				clear(values)
				continue
			}
			clear(values[:first*v.channels])
			clear(values[end*v.channels:])
			pixels, cols := end-first, v.channels
			if v.channels == v.rowStride {
				pixels, cols = 1, pixels*cols
			}
			w.load(pixels, cols, line.At(first, 0), v.pixel(p.sample+sample, top+row, left+first))
		}
		for row := range p.rows {
			b.lines[sample*p.rows+row] = (sample*height + row*v.down.stride) * width * v.channels
		}
	}
	for r := range v.down.taps {
		for s := range v.across.taps {
			b.taps[r*v.across.taps+s] = (r*v.down.dilation*width + s*v.across.dilation) * v.channels
		}
	}
	return b
}

// seen returns what one tap reads along one line, with a row for each stop.
func (b band) seen(line, tap int) simd.Mat {
	return strided(b.At(0, b.lines[line]+b.taps[tap]), b.step)
}

// spaced returns n offsets that are step apart after each of starts.
func (w *worker) spaced(starts []int, n, step int) []int {
	offsets := take[int](w, len(starts)*n)
	for i, start := range starts {
		for j := range n {
			offsets[i*n+j] = start + j*step
		}
	}
	return offsets
}
