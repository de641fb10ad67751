package dataset

import (
	"fmt"
	"image/color"
	"os"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
)

// writeShade writes an image whose every byte is its number.
func writeShade(t *testing.T, dir string, number int) string {
	return write(t, fmt.Sprintf("%s/%c/%03d.png", dir, 'a'+number%2, number), framed(8, color.Gray{uint8(number)}))
}

func shadesOf(images *ops.Tensor) []int {
	return images.Mean(1, 2, 3).AddScalar(1).Scale(127.5).Round().Ints()
}

func shades(s *Set) (all []int) {
	for images := range NewLoader(s, 4).All() {
		all = append(all, shadesOf(images)...)
	}
	return all
}

func TestAnImageStaysOnItsSideAsTheFolderGrows(t *testing.T) {
	dir, sides := t.TempDir(), map[int]int{}
	for number := range 200 {
		if writeShade(t, dir, number*7%200); number%33 != 1 || number < 60 {
			continue
		}
		rest, held := must(ImageFolder(dir, 1)).Split(0.2)
		train, test := rest.Split(0.25)
		for side, set := range []*Set{train, held, test} {
			for _, shade := range shades(set) {
				if earlier, ok := sides[shade]; ok && earlier != side {
					t.Fatalf("image %d went from part %d to part %d", shade, earlier, side)
				}
				sides[shade] = side
			}
		}
		if number == 199 && (len(sides) != 200 || min(held.Len(), test.Len()) < 25 || max(held.Len(), test.Len()) > 55) {
			t.Errorf("the parts are %v, %v and %v", train, held, test)
		}
	}
}

func TestFormat1SplitsByIndexAndDropsEmptyClasses(t *testing.T) {
	dir := t.TempDir()
	for number := range 10 {
		write(t, fmt.Sprintf("%s/cow/%d.png", dir, number), framed(8, color.Gray{uint8(number)}))
	}
	write(t, dir+"/ant/.gitkeep", nil)
	write(t, dir+"/bee/Thumbs.db", nil)
	write(t, dir+"/annotations/boxes.json", nil)
	_, held := must(ImageFolder(dir, 1)).Split(0.3)
	_, byIndex := numbered(10).Split(0.3)
	old := NewLoader(held, 1, Format1()).Set()
	expectInts(t, "the old part", shades(old), everything(byIndex))
	if _, labels := held.Batch(0); fmt.Sprint(held.Classes(), labels.Ints(), old.Classes()) != "[ant bee cow] [2] [cow]" {
		t.Errorf("the classes are %v, and were %v", held.Classes(), old.Classes())
	}
}

func TestDamagedImagesAreSkippedNamedAndCounted(t *testing.T) {
	dir := t.TempDir()
	for number := range 9 {
		if path := writeShade(t, dir, number); number < 3 {
			whole := must(os.ReadFile(path))
			write(t, path, whole[:[]int{0, len(whole) - 20, len(whole) - 30}[number]])
		}
	}
	var set *Set
	epochs := func() (drawn []int) {
		l := NewLoader(set, 4, Seed(1))
		for range 3 * l.Len() {
			images, labels := l.NextLabeled()
			for i, shade := range shadesOf(images) {
				if drawn = append(drawn, shade); shade < 3 || labels.Ints()[i] != shade%2 {
					t.Errorf("image %d came with label %v", shade, labels.At(i))
				}
			}
		}
		return drawn
	}
	said := stderrOf(func() {
		set = must(ImageFolder(dir, 1))
		expectInts(t, "a second loader", epochs(), epochs())
		expectInts(t, "all", shades(set), []int{4, 6, 8, 3, 5, 7})
	})
	if strings.Count(said, "\n") != 3 || !strings.Contains(said, "(3 so far)") || !strings.Contains(said, "001.png: is a") || len(set.Skipped()) != 3 {
		t.Errorf("said %q, and skipped %q", said, set.Skipped())
	}
	expectPanic(t, "002.png", func() { set.Batch(0) })

	stderrOf(func() { set = must(ImageFolder(dir, 1)) })
	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	expectPanic(t, "hardly any image", func() { NewLoader(set, 2).Next() })
}

func TestFingerprintsTellDataApart(t *testing.T) {
	folder := func(size int, edit func(dir string)) *Set {
		dir := t.TempDir()
		for number := range 4 {
			writeShade(t, dir, number)
		}
		edit(dir)
		return must(ImageFolder(dir, size))
	}
	half := func(s *Set, side int) *Set {
		train, held := s.Split(0.5)
		return []*Set{train, held}[side]
	}
	var seen []string
	for i, same := range [][]*Set{
		{folder(1, func(string) {}), folder(2, func(dir string) { write(t, dir+"/.DS_Store", nil) })},
		{folder(1, func(dir string) { writeShade(t, dir, 4) })},
		{folder(1, func(dir string) { write(t, dir+"/a/000.png", framed(8, color.Gray{9})) })},
		{half(folder(1, func(string) {}), 0)},
		{must(Open(file(t, twoImages), 4)), must(Open(file(t, gzipped(twoImages)), 0))},
		{must(IDX(file(t, twoImages), file(t, twoLabels)))},
		{numbered(8), numbered(8)}, {half(numbered(8), 0)}, {half(numbered(8), 1)},
		{FromTensors(ops.Arange(8), ops.Arange(8))},
		{Tokens(upTo(9), 2)}, {Tokens(append(upTo(8), 0), 2)},
	} {
		first := same[0].Fingerprint()
		if slices.Contains(seen, first) || same[len(same)-1].Fingerprint() != first {
			t.Errorf("case %d has the fingerprint %s, after %v", i, first, seen)
		}
		seen = append(seen, first)
	}
}
