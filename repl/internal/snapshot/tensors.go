package snapshot

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"reflect"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/repl/internal/reach"
)

var tensorType = reflect.TypeFor[*ops.Tensor]()

// piece is how many elements cross between device and file at a time.
const piece = 4 << 20

// The names of element types in the file.
var dtypes = map[string]ops.DType{"float32": ops.Float32, "bfloat16": ops.BFloat16, "int64": ops.Int64, "bool": ops.Bool}

// A storage is memory that tensors are views of. Its bytes are an entry of the archive.
type storage struct {
	DType string `json:"dtype"`
	// Integer is the exact value of an ops.Scalar that counts as an integer. It overrides the bytes.
	Integer *float64 `json:"integer,omitempty"`
}

// integerOf returns the value that a storage has beside integers, or nil if it would turn them into floats.
func integerOf(whole *ops.Tensor) *float64 {
	if whole.Len() != 1 || whole.DType() != ops.Float32 {
		return nil
	}
	sum := whole.Add(ops.Scalar(0).To(ops.Int64))
	if sum.DType() != ops.Int64 {
		return nil
	}
	return new(math.Copysign(float64(sum.Ints()[0]), whole.Item())) // so that -0 keeps its sign
}

func storageName(index int) string { return fmt.Sprintf("storage/%d", index) }

type tensor struct {
	Storage   int   `json:"storage"`
	Offset    int   `json:"offset,omitempty"`
	Shape     []int `json:"shape"`
	Strides   []int `json:"strides"`
	Parameter bool  `json:"parameter,omitempty"`
	Frozen    bool  `json:"frozen,omitempty"`
	Discarded bool  `json:"discarded,omitempty"` // and nothing else is set
	Grad      *int  `json:"grad,omitempty"`      // an earlier tensor
}

// A tensorTable numbers the tensors and the storages that are being saved.
type tensorTable struct {
	tensors      []tensor
	tensorIndex  map[*ops.Tensor]int
	storages     []*ops.Tensor // each as one vector
	storageIndex map[uint64]int
}

func (table *tensorTable) add(t *ops.Tensor) int {
	if table.tensorIndex == nil {
		table.tensorIndex, table.storageIndex = map[*ops.Tensor]int{}, map[uint64]int{}
	}
	if index, seen := table.tensorIndex[t]; seen {
		return index
	}
	id, bytes := t.Storage()
	if bytes == 0 && t.Len() > 0 {
		return table.append(t, tensor{Discarded: true})
	}
	whole, offset := t.Underlying()
	if _, seen := table.storageIndex[id]; !seen {
		table.storageIndex[id] = len(table.storages)
		table.storages = append(table.storages, whole)
	}
	saved := tensor{Storage: table.storageIndex[id], Offset: offset, Shape: t.Shape(), Strides: t.Strides()}
	if t.IsParameter() {
		saved.Parameter, saved.Frozen = true, !t.RequiresGrad()
		if grad := t.Grad(); grad != nil {
			saved.Grad = new(table.add(grad))
		}
	}
	return table.append(t, saved)
}

func (table *tensorTable) append(t *ops.Tensor, saved tensor) int {
	table.tensorIndex[t] = len(table.tensors)
	table.tensors = append(table.tensors, saved)
	return table.tensorIndex[t]
}

func (table *tensorTable) write(archive *zip.Writer, m *manifest) error {
	m.Tensors = table.tensors
	for i, whole := range table.storages {
		for name, dtype := range dtypes {
			if dtype == whole.DType() {
				m.Storages = append(m.Storages, storage{name, integerOf(whole)})
			}
		}
		entry, err := archive.CreateHeader(&zip.FileHeader{Name: storageName(i), Method: zip.Store})
		for start := 0; start < whole.Len() && err == nil; start += piece {
			interrupt.Poll()
			_, err = entry.Write(whole.Slice(0, start, min(start+piece, whole.Len())).Bytes())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readTensors loads the tensors of an archive that takes size bytes on disk.
func readTensors(archive *zip.Reader, size int64, m *manifest) (tensors []*ops.Tensor, err error) {
	defer catch(&err)
	var storages []*ops.Tensor
	for i, s := range m.Storages {
		dtype, ok := dtypes[s.DType]
		if !ok {
			return nil, fmt.Errorf("there is no element type %q", s.DType)
		}
		whole, err := readStorage(archive, storageName(i), dtype, size)
		if err != nil {
			return nil, err
		}
		if s.Integer != nil {
			whole, _ = ops.Scalar(*s.Integer).Underlying()
		}
		storages = append(storages, whole)
	}
	for _, saved := range m.Tensors {
		if saved.Discarded {
			tensors = append(tensors, ops.Scalar(0))
			ops.Discard(tensors[len(tensors)-1])
			continue
		}
		t := item(storages, saved.Storage).AsStrided(saved.Offset, saved.Shape, saved.Strides)
		if saved.Parameter {
			t.RequireGrad()
		}
		if saved.Grad != nil {
			t.SetGrad(item(tensors, *saved.Grad))
		}
		if saved.Frozen {
			t.Freeze()
		}
		tensors = append(tensors, t)
	}
	return tensors, nil
}

func readStorage(archive fs.FS, name string, dtype ops.DType, limit int64) (*ops.Tensor, error) {
	entry, err := archive.Open(name)
	if err != nil {
		return nil, err
	}
	defer entry.Close()
	info, err := entry.Stat()
	if err != nil || info.Size() < 0 || info.Size() > limit {
		return nil, errors.Join(err, fmt.Errorf("%s claims to be larger than the file", name))
	}
	n := int(info.Size()) / dtype.Size()
	whole := ops.Scalar(0).To(dtype).Expand(n).Clone()
	buffer := make([]byte, min(n, piece)*dtype.Size())
	for start := 0; start < n; start += piece {
		interrupt.Poll()
		count := min(piece, n-start)
		if _, err := io.ReadFull(entry, buffer[:count*dtype.Size()]); err != nil {
			return nil, err
		}
		whole.Slice(0, start, start+count).CopyFrom(ops.FromBytes(dtype, buffer[:count*dtype.Size()], count))
	}
	_, err = io.Copy(io.Discard, entry) // the checksum is tested at the end
	return whole, err
}

func checkTensor(t *ops.Tensor) {
	if t != nil && reflect.ValueOf(t).Elem().IsZero() {
		fail("it holds a tensor that no op made")
	}
}

// Tensors returns the tensors that are saved of a variable.
func (ns *Names) Tensors(v Variable) (tensors []*ops.Tensor) {
	ns.walk(v.Value, func(v reflect.Value, _ reach.Field) {
		if v.Type() == tensorType && !v.IsNil() {
			tensors = append(tensors, v.Interface().(*ops.Tensor))
		}
	})
	return tensors
}

// modes is the part of ops.Modes that a session keeps between cells.
type modes struct {
	Precision string `json:"precision"`
	Eval      bool   `json:"eval,omitempty"`
	Seed      uint64 `json:"seed"`
	Counter   uint64 `json:"counter"`
}

func currentModes() modes {
	m := ops.CurrentModes()
	return modes{m.Precision.String(), m.Eval, m.Seed, m.Counter}
}

// SetModes puts back the precision, the choice of training or inference, and the place in the random stream.
func (s *Snapshot) SetModes() {
	saved, m := s.manifest.Modes, ops.CurrentModes()
	m.Eval, m.Seed, m.Counter = saved.Eval, saved.Seed, saved.Counter
	for _, p := range []ops.Precision{ops.FP32, ops.TF32, ops.BF16} {
		if p.String() == saved.Precision {
			m.Precision = p
		}
	}
	ops.SetModes(m)
}
