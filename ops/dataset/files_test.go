package dataset

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/disintegration/imaging"

	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/tensorio"
)

func write(t testing.TB, path string, data []byte) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func file(t testing.TB, data []byte) string {
	return write(t, filepath.Join(t.TempDir(), "given"), data)
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func stderrOf(f func()) string {
	var said strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&said)
	f()
	return said.String()
}

func failure[T any](_ T, err error) error { return err }

func little(values any) []byte { return must(binary.Append(nil, binary.LittleEndian, values)) }

func headed(body any, fields ...int32) []byte {
	var header [256]int32
	copy(header[:], fields)
	return append(little(header), little(body)...)
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(w.Write(data))
	w.Close()
	return packed.Bytes()
}

var (
	twoImages  = []byte("\x00\x00\x08\x03\x00\x00\x00\x02\x00\x00\x00\x02\x00\x00\x00\x02" + "\x00\x00\x00\x00\xff\x00\xff\xff")
	twoLabels  = []byte("\x00\x00\x08\x01\x00\x00\x00\x02" + "\x02\x00")
	unetImages = headed([]float32{-1, -1, -1, -1, 1, -1, 1, 1}, 20240620, 2, 1, 2, 2, 0, 777)
	fiveTokens = headed([]uint16{5, 6, 50256, 8, 9}, 20240520, 1, 5)
)

func TestImageFilesOfEachKind(t *testing.T) {
	dir := t.TempDir()
	npy := filepath.Join(dir, "images.npy")
	if err := tensorio.WriteNPY(npy, ops.New([]float32{-1, -1, -1, -1, 1, -1, 1, 1}, 2, 2, 2)); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{file(t, twoImages), file(t, gzipped(twoImages)), file(t, unetImages), npy} {
		images, labels := must(Open(path, 4)).Batch(1)
		expectInts(t, "shape", images.Shape(), []int{1, 1, 4, 4})
		expectInts(t, path, images.Ints(), []int{-1, -1, -1, -1, -1, 1, -1, -1, -1, 1, 1, -1, -1, -1, -1, -1})
		if labels != nil {
			t.Errorf("%s has labels %v", path, labels)
		}
		expectError(t, failure(Open(path, 1)), path, "2 by 2")
	}
	write(t, filepath.Join(dir, "t10k-labels-idx1-ubyte.gz"), gzipped(twoLabels))
	set := must(Open(write(t, filepath.Join(dir, "t10k-images-idx3-ubyte"), twoImages), 0))
	_, labels := set.Batch(0, 1)
	expectInts(t, "labels", labels.Ints(), []int{2, 0})
	expectInts(t, "shape and classes", append(set.Shape(), len(set.Classes())), []int{1, 8, 8, 3})
}

func npyFile(descr, fortran, shape string, data []byte) []byte {
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': (%s)}\n", descr, fortran, shape)
	return slices.Concat([]byte("\x93NUMPY\x01\x00"), little(uint16(len(header))), []byte(header), data)
}

func TestArraysOfImagesInAnyAxisOrder(t *testing.T) {
	want := ops.Arange(2*3*5*7).Reshape(2, 3, 5, 7).To(ops.Float32).AddScalar(-9)
	for _, data := range [][]byte{
		npyFile("<f4", "False", "2, 5, 7, 3", want.Permute(0, 2, 3, 1).Bytes()),
		npyFile("<f4", "True", "2, 3, 5, 7", want.Permute(3, 2, 1, 0).Bytes()),
		npyFile("<f4", "True", "2, 5, 7, 3", want.Permute(1, 3, 2, 0).Bytes()),
	} {
		plain, _ := must(Open(file(t, data), 0)).Batch(0, 1)
		padded, _ := must(Open(file(t, data), 7)).Batch(0, 1)
		expectInts(t, "shape", plain.Shape(), want.Shape())
		expectInts(t, "plain", plain.Ints(), want.Ints())
		expectInts(t, "padded", padded.Slice(2, 1, 6).Ints(), want.Ints())
	}
}

func TestUnscaledPixelsAreMentioned(t *testing.T) {
	for want, values := range map[string][]float64{"from 0 to 255, but": {0, 255}, "from 0.25 to 1, but": {1, 0.25}, "from -128 to 127, but": {-128, 127}, "": {-1, 1}} {
		path := file(t, npyFile("<f8", "False", "2, 1, 1", little(values)))
		if said := stderrOf(func() { must(Open(path, 0)) }); !strings.Contains(said, want) || want == "" && said != "" {
			t.Errorf("of %v it said %q", values, said)
		}
	}
}

func TestWrongFiles(t *testing.T) {
	packed := gzipped(twoImages)
	for cause, data := range map[string][]byte{
		"is truncated, or":       unetImages[:len(unetImages)-1],
		"2 bytes follow":         append(slices.Clone(twoImages), 0, 0),
		"impossible size":        headed([]byte{}, 20240620, math.MaxInt32, math.MaxInt32, math.MaxInt32, 4),
		"has shape [-1 1 2 2]":   headed([]byte{}, 20240620, -1, 1, 2, 2),
		"has shape [2]":          twoLabels,
		"damaged gzip":           packed[:len(packed)-5],
		"is text, not an IDX":    gzipped([]byte("label,pixel1")),
		"is a token file of llm": fiveTokens,
		"Git LFS":                []byte("version https://git-lfs.github.com/spec/v1\r\n"),
	} {
		expectError(t, failure(Open(file(t, data), 0)), "given", cause)
	}
	expectError(t, failure(IDX(file(t, twoImages), file(t, twoImages))), "needs 2 integer labels")
	for cause, data := range map[string][]byte{
		"5 tokens, but 8":         fiveTokens[:len(fiveTokens)-2],
		"version 7":               headed([]uint16{}, 20240520, 7),
		"is an image set":         unetImages,
		"is text":                 []byte("To be, or not to be."),
		"does not hold int32 ids": little([]uint16{5, 600, 7, 800}),
		"seems to hold int64 ids": little([]int64{5, 600, 7, 800}),
		"not a whole number":      little([]int32{5, 6, 7, 8})[:15],
		"context of 2 and 2":      little([]int32{5, 6}),
	} {
		expectError(t, failure(TokenFile(file(t, data), 2)), "given", cause)
	}
}

func TestTokenFiles(t *testing.T) {
	ids, written := []int{5, 6, 50256, 8, 9}, file(t, nil)
	if err := WriteTokenFile(written, ids); err != nil || !bytes.Equal(must(os.ReadFile(written)), fiveTokens) {
		t.Errorf("the written file differs: %v", err)
	}
	expectError(t, WriteTokenFile(written, []int{1, 70000}), "token 1 is 70000")
	for _, path := range []string{written, file(t, little([]int32{5, 6, 50256, 8, 9})), file(t, headed([]uint32{5, 6, 50256, 8, 9}, 20240801, 7, 5))} {
		inputs, targets := NewLoader(must(TokenFile(path, 2)), 2, InOrder()).NextLabeled()
		expectInts(t, "inputs", inputs.Ints(), ids[:4])
		expectInts(t, "targets", targets.Ints(), ids[1:])
	}
}

func TestSetLargerThanMemoryStreams(t *testing.T) {
	const count, imageBytes = 20_000_000, 3 * 64 * 64 * 4 // about a terabyte, nearly all of it a hole
	path := file(t, headed([]byte{}, 20240620, count, 3, 64, 64))
	f := must(os.OpenFile(path, os.O_WRONLY, 0))
	defer f.Close()
	must(f.WriteAt(little(float32(0.5)), 1024+count*imageBytes-4))
	set := must(ImageSet(path))
	if last, _ := set.Batch(count - 1); last.At(0, 2, 63, 63) != 0.5 {
		t.Error("the last pixel is not the file's")
	}
	expectInts(t, "shape", NewLoader(set, 2).Next().Shape(), []int{2, 3, 64, 64})
	if err := f.Truncate(2000); err != nil {
		t.Fatal(err)
	}
	expectPanic(t, "given", func() { set.Batch(5) })
}

// framed is a PNG of one colour, with black on both sides of its central square.
func framed(side int, c color.Color) []byte {
	img := imaging.Paste(imaging.New(3*side, side, color.Black), imaging.New(side, side, c), image.Pt(side, 0))
	var data bytes.Buffer
	if err := png.Encode(&data, img); err != nil {
		panic(err)
	}
	return data.Bytes()
}

func TestImageFolder(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/cat/deep/er/A.PNG", framed(40, color.NRGBA{255, 0, 0, 255}))
	write(t, dir+"/cat/misnamed.jpg", framed(3, color.NRGBA{0, 255, 0, 255}))
	write(t, dir+"/dog/clear.png", framed(8, color.Transparent))
	for _, stray := range []string{"README", "cat/.DS_Store", "cat/._A.PNG", "__MACOSX/a.png", "empty/labels.csv"} {
		write(t, filepath.Join(dir, stray), []byte("stray"))
	}
	if err := os.Symlink(dir, dir+"/dog/loop"); err != nil {
		t.Fatal(err)
	}
	var set *Set
	if said := stderrOf(func() { set = must(ImageFolder(dir, 8)) }); !strings.Contains(said, "found 3 images; skipped 5") {
		t.Errorf("said %q", said)
	}
	for range 2 { // the second time from the cache
		images, labels := set.Batch(0, 1, 2)
		expectInts(t, "colours", images.Mean(2, 3).Ints(), []int{1, -1, -1, -1, 1, -1, 1, 1, 1})
		expectInts(t, "labels", labels.Ints(), []int{0, 0, 1})
	}
	if !slices.Equal(set.Classes(), []string{"cat", "dog"}) || must(ImageFolder(dir+"/dog/loop/cat/deep/er", 8)).Classes() != nil {
		t.Errorf("got classes %q", set.Classes())
	}
	expectError(t, failure(ImageFolder(dir+"/empty", 8)), "holds no", "labels.csv")
	expectError(t, failure(ImageFolder(dir+"/README", 8)), "not a folder")
	write(t, dir+"/cover.png", framed(2, color.White))
	if said := stderrOf(func() { must(ImageFolder(dir, 8)) }); !strings.Contains(said, "no labels, since cover.png") {
		t.Errorf("said %q", said)
	}
	write(t, dir+"/dog/lfs.png", []byte("version https://git-lfs.github.com/spec/v1\n"))
	if said := stderrOf(func() { set = must(ImageFolder(dir, 8)) }); !strings.Contains(said, "lfs.png: is a Git LFS") || set.Len() != 4 {
		t.Errorf("said %q of %v", said, set)
	}
}

func TestReadText(t *testing.T) {
	for _, data := range []string{
		"é\nb\n", "\ufeffé\r\nb\r\n", "é\rb\r", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00\n\x00", "\xfe\xff\x00\xe9\x00\n\x00b\x00\n",
		string(gzipped([]byte("é\r\nb\n"))),
	} {
		if text, err := ReadText(file(t, []byte(data))); text != "é\nb\n" {
			t.Errorf("%q gave %q, %v", data, text, err)
		}
	}
	expectError(t, failure(ReadText(file(t, []byte("a\r\ncaf\xe9\n")))), "given", "line 2 is not UTF-8")
	expectError(t, failure(ReadText(file(t, []byte("\ufeffa\ncaf\xe9\n")))), "given", "line 2 is not UTF-8")
	expectError(t, failure(ReadText(file(t, fiveTokens))), "is a token file of llm.c, not text")
}

func TestEmbedded(t *testing.T) {
	set := FashionMNIST()
	images, labels := set.Batch(upTo(2000)...)
	expectInts(t, "shape", images.Shape(), []int{2000, 1, 32, 32})
	expectInts(t, "class sizes", labels.Histogram(-0.5, 9.5, 10), slices.Repeat([]int{200}, 10))
	// The first training image is an ankle boot whose bytes sum to 76,247.
	if sum := images.Select(0, 0).AddScalar(1).Sum().Item() * 127.5; math.Abs(sum-76247) > 0.1 || set.Classes()[labels.Ints()[0]] != "Ankle boot" {
		t.Errorf("the first image sums to %v, with label %v", sum, labels.At(0))
	}
	if text := Opticks(); !strings.HasPrefix(text, "OPTICKS:\n") || len(text) < 500_000 {
		t.Errorf("the text has %d bytes, from %.20q", len(text), text)
	}
}

// FuzzFiles checks that a file is refused by name, or gives a set whose ends can be read.
func FuzzFiles(f *testing.F) {
	for _, seed := range [][]byte{
		twoImages, gzipped(twoImages), twoLabels, unetImages, fiveTokens, little([]int32{1, 2, 3}), []byte("\xff\xfea\x00"),
		npyFile("|u1", "True", "1, 5, 5, 2", make([]byte, 50)), npyFile(">f8", "False", "2, 1, 1", make([]byte, 16)),
	} {
		f.Add(seed)
	}
	pair := func() *Set { return must(idxImages(must(binfile.FromBytes("pair", twoImages)))) }
	parsers := []func(*binfile.File) (*Set, error){
		imageSet, npyImages, idxImages,
		func(f *binfile.File) (*Set, error) { return tokenFile(f, 2) },
		func(f *binfile.File) (*Set, error) { set := pair(); return set, set.addIDXLabels(f) },
		func(f *binfile.File) (*Set, error) { return pair(), failure(readText(f)) },
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, parse := range parsers {
			var set *Set
			given, err := binfile.FromBytes("given", data)
			if err == nil {
				set, err = parse(given)
			}
			if err == nil {
				err = set.read([]int{set.row(0), set.row(set.count - 1)}).err
			}
			if err != nil {
				expectError(t, err, "given")
			}
		}
	})
}
