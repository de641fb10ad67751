package tensorio

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"kiln/internal/homepath"
	"kiln/ops"
)

// An EventFile is a log that TensorBoard reads, like PyTorch's SummaryWriter. What it is given is written
// within a second, or at Flush. It holds no file open, so it needs no closing, and is safe for concurrent use.
type EventFile struct {
	path string

	mu      sync.Mutex  `save:"-"`
	records []byte      `save:"-"` // not yet written
	timer   *time.Timer `save:"-"`
}

// NewEventFile starts an event file in folder, which it makes. TensorBoard takes all files of a folder as one run.
// Any suffixes end the file's name.
func NewEventFile(folder string, suffixes ...string) (*EventFile, error) {
	folder, err := filepath.Abs(homepath.Expand(folder)) // the working directory may change
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, err
	}
	now := time.Now() // TensorBoard reads the files in the order of their names
	name := fmt.Sprintf("events.out.tfevents.%d.%09d.kiln", now.Unix(), now.Nanosecond())
	for _, suffix := range suffixes {
		name += "." + suffix
	}
	f := &EventFile{path: filepath.Join(folder, name)}
	f.add(0, bytesField(eventFileVersion, []byte("brain.Event:2")))
	return f, f.Flush()
}

// The numbers of the fields in TensorFlow's event.proto and summary.proto.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary, eventSessionLog = 1, 2, 3, 5, 7

	sessionStatus, statusStart        = 1, 1
	summaryValue                      = 1
	valueTag, valueScalar, valueImage = 1, 2, 4
	imageHeight, imageWidth, imagePNG = 1, 2, 4
)

// Scalar adds a point to the curve with the given tag, such as "train/loss".
func (f *EventFile) Scalar(tag string, step int, value float64) {
	f.addSummary(tag, step, binary.LittleEndian.AppendUint32(fieldKey(valueScalar, fixed32), math.Float32bits(float32(value))))
}

// Images adds an image, or a batch as a grid, in any shape that WriteImage takes.
func (f *EventFile) Images(tag string, step int, images *ops.Tensor) error {
	grid, err := imageGrid(images)
	if err != nil {
		return err
	}
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, grid); err != nil {
		return err
	}
	f.addSummary(tag, step, bytesField(valueImage,
		intField(imageHeight, grid.Rect.Dy()), intField(imageWidth, grid.Rect.Dx()), bytesField(imagePNG, encoded.Bytes())))
	return nil
}

// Restart has TensorBoard drop what earlier files of the folder hold from step on, as when a run is resumed.
func (f *EventFile) Restart(step int) {
	f.add(step, bytesField(eventSessionLog, intField(sessionStatus, statusStart)))
}

func (f *EventFile) addSummary(tag string, step int, value []byte) {
	f.add(step, bytesField(eventSummary, bytesField(summaryValue, bytesField(valueTag, []byte(tag)), value)))
}

// add frames an event as a TFRecord: its length and its bytes, each followed by a checksum.
func (f *EventFile) add(step int, what []byte) {
	wallTime := binary.LittleEndian.AppendUint64(fieldKey(eventWallTime, fixed64), math.Float64bits(float64(time.Now().UnixMicro())/1e6))
	event := slices.Concat(wallTime, intField(eventStep, step), what)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, part := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(event))), event} {
		sum := crc32.Checksum(part, crc32.MakeTable(crc32.Castagnoli))
		f.records = binary.LittleEndian.AppendUint32(append(f.records, part...), (sum>>15|sum<<17)+0xa282ead8)
	}
	if f.timer == nil {
		f.timer = time.AfterFunc(time.Second, func() { _ = f.Flush() }) // what fails is kept for the next Flush, which reports it
	}
}

// Flush writes what the file has been given. Call it before a program ends.
func (f *EventFile) Flush() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil {
		f.timer.Stop()
		f.timer = nil
	}
	if len(f.records) == 0 {
		return nil
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	n, err := file.Write(f.records)
	f.records = f.records[n:]
	return err
}

// The wire types of protocol buffers.
const varint, fixed64, delimited, fixed32 = 0, 1, 2, 5

func fieldKey(number, wireType byte) []byte { return []byte{number<<3 | wireType} }

func intField(number byte, value int) []byte {
	return binary.AppendUvarint(fieldKey(number, varint), uint64(value))
}

func bytesField(number byte, parts ...[]byte) []byte {
	content := slices.Concat(parts...)
	return append(binary.AppendUvarint(fieldKey(number, delimited), uint64(len(content))), content...)
}
