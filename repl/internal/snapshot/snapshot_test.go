package snapshot

import (
	"archive/zip"
	"bytes"
	"container/list"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/big"
	"math/rand"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"kiln/ops"
	"kiln/repl/bind"
)

var sharedNames = sync.OnceValue(func() *Names { return NewNames(nil, bind.New().Symbols) })

func variable[T any](p *T) []Variable { return []Variable{{"v", reflect.ValueOf(p).Elem()}} }

func save[T any](t testing.TB, value *T) []byte {
	t.Helper()
	var file bytes.Buffer
	err := sharedNames().Check(variable(value)[0])
	if err == nil {
		err = Write(&file, Program{}, variable(value), sharedNames())
	}
	if err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func load[T any](t testing.TB, file []byte) (*T, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s.kiln")
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := Read(path)
	if err != nil {
		return nil, err
	}
	value := new(T)
	return value, s.Fill(variable(value), sharedNames())
}

func roundTrip[T any](t *testing.T, value *T) *T {
	t.Helper()
	got, err := load[T](t, save(t, value))
	if err != nil {
		t.Fatal(err)
	}
	return got
}

type point struct {
	x, y int16
	tags [2]string
}

type wrapper struct{ only point }

type plain struct {
	numbers  []any
	text     string
	grid     [2][3]float32
	empty    []int
	absent   []int
	nothings []struct{}
	byPoint  map[point][]*point
	when     time.Time
	big      *big.Int
	mu       sync.Mutex
}

func newPlain() *plain {
	return &plain{
		numbers: []any{int8(-3), uint64(math.MaxUint64), 2 + 3i, true, time.Second, math.Inf(-1), nil, [1]any{point{x: 1}}},
		text:    "é\xff\x00\"", grid: [2][3]float32{{1, 2, 3}, {4, 5, 6}}, empty: []int{}, absent: nil, nothings: make([]struct{}, 3),
		byPoint: map[point][]*point{{1, 2, [2]string{"a"}}: {nil, {y: 7}}},
		when:    time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC), big: new(big.Int).Lsh(big.NewInt(1), 200),
	}
}

func TestPlainDataComesBackEqual(t *testing.T) {
	locked := newPlain()
	locked.mu.Lock()
	if got := roundTrip(t, locked); !reflect.DeepEqual(got, newPlain()) {
		t.Errorf("got %+v", got)
	}
	odd := *roundTrip(t, &[]float64{math.NaN(), math.Copysign(0, -1)})
	if !math.IsNaN(odd[0]) || !math.Signbit(odd[1]) {
		t.Errorf("got %v", odd)
	}
}

func TestTimesKeepTheirZones(t *testing.T) {
	paris, err := time.LoadLocation("Europe/Paris")
	if err != nil {
		t.Fatal(err)
	}
	for _, zone := range []*time.Location{paris, time.FixedZone("CET", 3600), time.Local} {
		winter := time.Date(2020, 1, 1, 0, 0, 0, 0, zone)
		if got, want := roundTrip(t, &winter).AddDate(0, 6, 0).String(), winter.AddDate(0, 6, 0).String(); got != want {
			t.Errorf("half a year on it is %s, want %s", got, want)
		}
	}
}

type shared struct {
	self        *shared
	left, right []point
	inner       *int16
	tags        []string
	whole       *wrapper
	part        *point
	m, alias    map[string]any
}

func newShared() *shared {
	points := make([]point, 5)
	s := &shared{left: points[:3], right: points[2:], inner: &points[4].y, tags: points[0].tags[1:], whole: &wrapper{}, m: map[string]any{}}
	s.self, s.part, s.alias, s.m["m"] = s, &s.whole.only, s.m, s.m
	return s
}

func TestSharingSurvives(t *testing.T) {
	s := roundTrip(t, newShared())
	s.m["new"] = 1
	for name, same := range map[string]bool{
		"a pointer to the variable": s.self == s,
		"overlapping slices":        &s.left[2] == &s.right[0],
		"a pointer to a field":      s.inner == &s.right[2].y,
		"a slice of an array":       &s.tags[0] == &s.left[0].tags[1],
		"a struct and its field":    s.part == &s.whole.only,
		"a map":                     len(s.alias) == 2 && len(s.m["m"].(map[string]any)) == 2,
	} {
		if !same {
			t.Errorf("%s: no longer shared", name)
		}
	}
}

// Random slices of one array alias after a round trip exactly as before.
func TestRandomSlicesKeepTheirOverlaps(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 50 {
		backing, before := random.Perm(30), make([][]int, 6)
		for i := range before {
			start := random.Intn(30)
			before[i] = backing[start:min(30, start+random.Intn(9))]
		}
		after := *roundTrip(t, &before)
		for _, slices := range [][][]int{before, after} {
			for i, s := range slices {
				for j := range s {
					s[j] = 3*s[j] + i
				}
			}
		}
		if !reflect.DeepEqual(before, after) {
			t.Fatalf("got %v, want %v", after, before)
		}
	}
}

func TestLibraryValuesGoOnWorking(t *testing.T) {
	type state struct {
		random *rand.Rand // its source is of an unexported type
		long   *list.List
		upper  func(string) string
	}
	before := &state{rand.New(rand.NewSource(5)), list.New(), strings.ToUpper}
	for i := range 20_000 {
		before.long.PushBack(i)
	}
	after := roundTrip(t, before)
	if after.random.Int() != before.random.Int() || after.long.Back().Prev().Value != 19_998 || after.upper("a") != "A" {
		t.Errorf("got %+v", after)
	}
}

func TestTensorsKeepTheirViewsAndGradients(t *testing.T) {
	w, base := ops.Randn(3, 4).RequireGrad(), ops.Arange(12).Reshape(3, 4)
	w.Mul(w).Sum().Backward()
	before := []*ops.Tensor{
		w, w, base.T().Slice(0, 1, 3), base, ops.Randn(2, 3, 4, 5).ChannelsLast().To(ops.BFloat16), ops.NewBools([]bool{true, false}),
		ops.Zeros(0, 3), ops.Scalar(2).Expand(1000, 1000), ops.Ones(2).RequireGrad().Freeze(), ops.Randn(piece + 3),
	}
	after := *roundTrip(t, &before)
	for i, want := range before {
		describe := func(t *ops.Tensor) string {
			return fmt.Sprint(t.Shape(), t.Strides(), t.DType(), t.RequiresGrad(), t.IsParameter(), t.Grad())
		}
		if describe(after[i]) != describe(want) || !bytes.Equal(after[i].Bytes(), want.Bytes()) {
			t.Errorf("tensor %d: got %s, want %s", i, describe(after[i]), describe(want))
		}
	}
	if after[3].Set(-1, 2, 1); after[0] != after[1] || after[2].At(0, 2) != -1 {
		t.Error("the tensors no longer share")
	}
}

func TestWhatCannotBeKeptIsNamed(t *testing.T) {
	type layer struct {
		hook  func()
		cache func() `save:"-"`
	}
	for want, value := range map[string]any{
		"a closure (in layer.hook)": []layer{{hook: func() { t.Log() }}},
		"a channel":                 map[int]chan int{1: make(chan int)},
		"os.File":                   os.Stdin,
		"errors.errorString":        io.EOF,
		"no op made":                new(ops.Tensor),
		"<nil>":                     layer{cache: func() { t.Log() }},
	} {
		types := NewNames(map[string]reflect.Value{"layer": reflect.ValueOf((*layer)(nil))}, bind.New().Symbols)
		if got := fmt.Sprint(types.Check(variable(&value)[0])); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

type everything struct {
	plain  *plain
	shared *shared
	tensor *ops.Tensor
}

func TestWhatAppearsDuringASaveIsRefused(t *testing.T) {
	var held any
	for _, late := range []any{map[int]int{}, new(int), []string{"a"}} {
		e := encoder{names: sharedNames()}
		held = map[int]int{1: 2}
		e.survey(variable(&held))
		held = late
		err := func() (err error) {
			defer catch(&err)
			e.value(reflect.ValueOf(&held).Elem(), 0)
			return nil
		}()
		if err == nil || !strings.Contains(err.Error(), "while the session was being saved") {
			t.Errorf("a late %T gave %v", late, err)
		}
	}
}

// withManifest returns file with another manifest.
func withManifest(t testing.TB, file []byte, change func(manifest []byte) []byte) []byte {
	archive, err := zip.NewReader(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		t.Fatal(err)
	}
	var b bytes.Buffer
	w := zip.NewWriter(&b)
	for _, f := range archive.File {
		data, _ := fs.ReadFile(archive, f.Name)
		if f.Name == manifestName {
			data = change(data)
		}
		entry, _ := w.CreateHeader(&zip.FileHeader{Name: f.Name})
		_, _ = entry.Write(data)
	}
	w.Close()
	return b.Bytes()
}

func TestBadFilesAreRefused(t *testing.T) {
	file := save(t, &everything{tensor: ops.Full(7, 64)})
	replace := func(old, new string) []byte {
		return withManifest(t, file, func(m []byte) []byte { return bytes.Replace(m, []byte(old), []byte(new), 1) })
	}
	for want, bad := range map[string][]byte{
		"cut short":          file[:len(file)/2],
		"is not a session":   nil,
		"checksum":           bytes.Replace(file, ops.Full(7, 8).Bytes(), ops.Full(8, 8).Bytes(), 1),
		"upgrade kiln":       replace(`"version":1`, `"version":2`),
		"has no field other": replace(`"plain":`, `"other":`),
		"AsStrided":          replace(`"shape":[64]`, `"shape":[65]`),
	} {
		if _, err := load[everything](t, bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzManifest(f *testing.F) {
	file := save(f, &everything{newPlain(), newShared(), ops.Ones(2, 2)})
	withManifest(f, file, func(m []byte) []byte { f.Add(m); return m })
	f.Fuzz(func(t *testing.T, manifest []byte) {
		value, err := load[everything](t, withManifest(t, file, func([]byte) []byte { return manifest }))
		if err == nil {
			save(t, value) // whatever was accepted is a sound value
		}
	})
}
