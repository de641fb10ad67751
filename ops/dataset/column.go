package dataset

import (
	"encoding/binary"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
)

// A column holds one part of every example: rows of an array, or the images of a folder.
// It is plain data, so that a saved session can keep it.
type column struct {
	shape  []int
	folder *folder

	store   *store
	element array.Element
	start   int64 // the offset of the first row
	stride  int   // elements from one row to the next
	pixels  bool  // the elements are bytes, to be scaled to [-1, 1]
	last    bool  // an image's channels are stored last
	bare    []int // if set, the shape of an image before it is padded to shape
}

// A store is bytes in memory, or else in a file that is opened when it is first read.
type store struct {
	data []byte
	path string
	size int64 // of the file; 0 if the bytes are in memory

	once sync.Once     `save:"-"`
	file *binfile.File `save:"-"`
	err  error         `save:"-"`
}

func (s *store) fill(dst []byte, offset int64) error {
	if s.size == 0 {
		copy(dst, s.data[offset:])
		return nil
	}
	s.once.Do(func() {
		if s.file, s.err = binfile.Open(s.path); s.err == nil && s.file.Size() != s.size {
			s.err = s.file.Errorf("has changed since the set was made: open it again")
		}
	})
	if s.err != nil {
		return s.err
	}
	return s.file.Fill(dst, offset)
}

// arrayColumn reads rows that follow one another.
func arrayColumn(s *store, e array.Element, shape ...int) *column {
	return &column{shape: shape, store: s, element: e, stride: int(binfile.Product(shape...))}
}

// fileColumn is an arrayColumn over the rest of f, which may then be closed.
func fileColumn(f *binfile.File, e array.Element, shape ...int) (*column, error) {
	if data := f.Content(); data != nil {
		return arrayColumn(&store{data: data[f.Offset():], path: f.Name()}, e, shape...), nil
	}
	path, err := filepath.Abs(f.Name()) // the working directory may change
	c := arrayColumn(&store{path: path, size: f.Size()}, e, shape...)
	c.start = f.Offset()
	return c, err
}

// intColumn holds one value in each row.
func intColumn(values []int) *column {
	data := make([]byte, 0, 8*len(values))
	for _, value := range values {
		data = binary.LittleEndian.AppendUint64(data, uint64(value))
	}
	return arrayColumn(&store{data: data}, array.ElementOf(ops.Int64))
}

// pad makes the column centre its images on a black square.
func (c *column) pad(size int) { c.bare, c.shape = c.shape, []int{c.shape[0], size, size} }

func (c *column) dtype() ops.DType {
	if c.pixels || c.folder != nil {
		return ops.Float32
	}
	return c.element.DType()
}

func (c *column) rowBytes() int {
	return int(binfile.Product(c.shape...)) * array.ElementOf(c.dtype()).Size
}

// gather returns rows as the bytes of a tensor. It is safe for concurrent use.
func (c *column) gather(rows []int) ([]byte, error) {
	size := c.rowBytes()
	data := make([]byte, len(rows)*size)
	for i, row := range rows {
		if err := c.readPadded(row, data[i*size:][:size]); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// decode is gather for a folder. If any image cannot be read, damaged has the error or nil for each row.
func (c *column) decode(rows []int) (data []byte, damaged []error) {
	size := c.rowBytes()
	data, damaged = make([]byte, len(rows)*size), make([]error, len(rows))
	var decoders errgroup.Group
	decoders.SetLimit(runtime.GOMAXPROCS(0))
	for i, row := range rows {
		decoders.Go(func() error {
			damaged[i] = c.folder.read(row, c.shape[1], data[i*size:][:size])
			return damaged[i]
		})
	}
	if decoders.Wait() == nil {
		return data, nil
	}
	return data, damaged
}

func (c *column) readPadded(row int, dst []byte) error {
	if c.bare == nil {
		return c.readPlanes(row, dst)
	}
	lines, h, w, size := c.bare[0]*c.bare[1], c.bare[1], c.bare[2], c.shape[1]
	src := make([]byte, 4*lines*w)
	for i := 0; i < len(dst); i += 4 {
		putFloat(dst[i:], -1)
	}
	err := c.readPlanes(row, src)
	for line := range lines {
		y := line/h*size + (size-h)/2 + line%h
		copy(dst[4*(y*size+(size-w)/2):], src[4*line*w:][:4*w])
	}
	return err
}

// readPlanes reads a row, and puts the channels first if they are stored last.
func (c *column) readPlanes(row int, dst []byte) error {
	if !c.last {
		return c.read(row, dst)
	}
	src, channels := make([]byte, len(dst)), c.shape[0]
	err := c.read(row, src)
	for i, plane := 0, len(dst)/4/channels; i < len(dst)/4; i++ {
		copy(dst[4*(i%channels*plane+i/channels):], src[4*i:][:4])
	}
	return err
}

func (c *column) read(row int, dst []byte) error {
	offset, held := c.start+int64(row)*int64(c.stride*c.element.Size), array.ElementOf(c.dtype())
	if c.element == held {
		return c.store.fill(dst, offset)
	}
	src := make([]byte, len(dst)/held.Size*c.element.Size)
	if err := c.store.fill(src, offset); err != nil {
		return err
	}
	if c.pixels {
		for i, level := range src {
			putFloat(dst[4*i:], float32(2*int(level)-255)/255)
		}
	} else if err := c.element.Convert(dst, src); err != nil {
		return fmt.Errorf("%s: example %d %w", c.store.path, row, err)
	}
	return nil
}

func putFloat(dst []byte, x float32) { binary.LittleEndian.PutUint32(dst, math.Float32bits(x)) }

func (c *column) tensor(data []byte, count int) *ops.Tensor {
	return ops.FromBytes(c.dtype(), data, append([]int{count}, c.shape...)...)
}
