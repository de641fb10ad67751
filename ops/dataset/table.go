package dataset

import (
	"encoding/binary"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"kiln/ops"
	"kiln/ops/internal/array"
	"kiln/ops/internal/binfile"
)

// A Table is the named columns of a CSV or Parquet file, in memory.
type Table struct {
	path   string
	count  int
	fields []field
	lines  []int // of a CSV file, the line on which each row begins
}

// A field is a column of a table. It holds numbers, texts or files, and a CSV file's numbers have their texts too.
type field struct {
	name    string
	numbers []float64 // width for each row; NaN where one is missing
	width   int
	list    bool // a row has a list of numbers, not one
	whole   bool // the numbers are integers
	texts   []string
	files   [][]byte
	// why says why the field has no numbers, as the end of a sentence that begins with its name.
	why string
}

// TableOptions settle what a CSV file leaves open. Each is worked out from the file unless it is set.
type TableOptions struct {
	// Separator is the character between cells, and Decimal is '.' or ','.
	Separator, Decimal rune
	// Header says that the first row has the names, even if they are numbers. With NoHeader the names are "0", "1" and so on.
	Header, NoHeader bool
}

// ReadTable reads a Parquet file, or a CSV file as a spreadsheet saves it, gzipped or not.
//
//	table, err := dataset.ReadTable("iris.csv")
//	set, err := table.Set("species")
func ReadTable(path string, options ...TableOptions) (*Table, error) {
	var o TableOptions
	if len(options) > 0 {
		o = options[0]
	}
	if len(options) > 1 || o.Header && o.NoHeader || !strings.ContainsRune("\x00.,", o.Decimal) {
		return nil, fmt.Errorf("%s: takes one TableOptions, with a Decimal of '.' or ',', and not both Header and NoHeader", path)
	}
	return binfile.With(path, func(f *binfile.File) (*Table, error) { return readTable(f, o) })
}

func readTable(f *binfile.File, o TableOptions) (t *Table, err error) {
	switch f.Kind() {
	case binfile.Parquet:
		t, err = readParquet(f)
	case binfile.Zip:
		err = f.Errorf("is a zip archive, perhaps a workbook: save the sheet as CSV")
	default:
		t, err = readCSV(f, o)
	}
	if err == nil && t.count == 0 {
		return nil, f.Errorf("has no rows")
	}
	return t, err
}

// Len returns the number of rows.
func (t *Table) Len() int { return t.count }

// Names returns the names of the columns.
func (t *Table) Names() (names []string) {
	for _, f := range t.fields {
		names = append(names, f.name)
	}
	return names
}

// String describes the table in a line.
func (t *Table) String() string {
	return fmt.Sprintf("%s: %d rows of the columns %s", filepath.Base(t.path), t.count, t.someNames())
}

func (t *Table) someNames() string {
	const shown = 20
	if names := t.Names(); len(names) > shown {
		return fmt.Sprintf("%q and %d more", names[:shown], len(names)-shown)
	}
	return fmt.Sprintf("%q", t.Names())
}

// field finds a column by its name, or else by one that differs only in case.
func (t *Table) field(name string) (*field, error) {
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		is := func(f field) bool { return same(f.name, name) }
		if i := slices.IndexFunc(t.fields, is); i >= 0 {
			if slices.ContainsFunc(t.fields[i+1:], is) {
				return nil, fmt.Errorf("%s: has two columns named %q", t.path, name)
			}
			return &t.fields[i], nil
		}
	}
	return nil, fmt.Errorf("%s: has no column %q, but %s", t.path, name, t.someNames())
}

// where names a row as the user would find it.
func (t *Table) where(row int) string {
	if t.lines != nil {
		return fmt.Sprint("line ", t.lines[row])
	}
	return fmt.Sprint("row ", row)
}

// Strings returns a column of text.
func (t *Table) Strings(name string) ([]string, error) {
	f, err := t.field(name)
	if err != nil {
		return nil, err
	}
	if f.texts == nil {
		return nil, fmt.Errorf("%s: the column %q holds no text", t.path, name)
	}
	return slices.Clone(f.texts), nil
}

// Tensor returns columns of numbers side by side as float32 (rows, values), with NaN where one is missing.
// With no names it takes all columns, except the row numbers that pandas or R may have written.
func (t *Table) Tensor(names ...string) (*ops.Tensor, error) {
	fields, err := t.numeric(names, nil)
	if err != nil {
		return nil, err
	}
	c := t.join(fields, false)
	return c.tensor(c.store.data, t.count), nil
}

// Set makes a set whose inputs are the named columns, as float32. With no names they are Tensor's, less the label.
// Lists of integers, such as token ids, stay integers. A missing value is an error.
//
// The label may be "" for none. Texts become classes, numbered in the order of their names. Numbers keep
// their values, as int64 if all are whole and otherwise as float32.
func (t *Table) Set(label string, inputs ...string) (*Set, error) {
	set, target, err := t.labeled(label)
	if err != nil {
		return nil, err
	}
	fields, err := t.numeric(inputs, target)
	if err != nil {
		return nil, err
	}
	for _, f := range fields {
		if err := t.requireComplete(f); err != nil {
			return nil, err
		}
	}
	set.inputs = t.join(fields, !slices.ContainsFunc(fields, func(f *field) bool { return !f.list || !f.whole }))
	return set, nil
}

// Images is like Set for a column of image files, as in Hugging Face's data sets. They are read as ImageFolder's are.
func (t *Table) Images(label, images string, size int) (*Set, error) {
	set, _, err := t.labeled(label)
	if err != nil {
		return nil, err
	}
	f, err := t.field(images)
	switch {
	case err != nil:
		return nil, err
	case f.files == nil:
		return nil, fmt.Errorf("%s: the column %q holds no files", t.path, images)
	case size < 1 || size > maxImageSize:
		return nil, fmt.Errorf("%s: images need a size from 1 to %d, got %d", t.path, maxImageSize, size)
	}
	names := make([]string, t.count)
	for row := range names {
		names[row] = "the image in " + t.where(row)
	}
	set.inputs = &column{shape: []int{3, size, size}, folder: &folder{images: names, files: f.files}}
	return set, nil
}

// labeled returns a set that still lacks its inputs, and the field of its labels or nil.
func (t *Table) labeled(label string) (*Set, *field, error) {
	const mostClasses = 1 << 16
	set := &Set{name: filepath.Base(t.path), count: t.count}
	if label == "" {
		return set, nil, nil
	}
	f, err := t.field(label)
	switch {
	case err != nil:
		return nil, nil, err
	case f.numbers == nil:
		set.labels, set.classes, err = t.classes(f)
		return set, f, err
	}
	if err := t.requireComplete(f); err != nil {
		return nil, nil, err
	}
	if set.labels = t.join([]*field{f}, f.whole); f.list {
		return set, f, nil
	}
	set.labels.shape = nil
	// Small whole numbers are taken for classes. Large ones, such as prices, are not.
	if most := slices.Max(f.numbers); f.whole && slices.Min(f.numbers) >= 0 && most < float64(min(max(t.count, 1000), mostClasses)) {
		for class := range int(most) + 1 {
			set.classes = append(set.classes, strconv.Itoa(class))
		}
	}
	return set, f, nil
}

// classes numbers the texts of f. A column that is mostly numbers is refused, as its few texts are likely typing errors.
func (t *Table) classes(f *field) (*column, []string, error) {
	if f.texts == nil || t.lines != nil && mostlyNumbers(f.texts) {
		return nil, nil, fmt.Errorf("%s: the column %q %s", t.path, f.name, f.why)
	}
	if row := slices.Index(f.texts, ""); row >= 0 {
		return nil, nil, fmt.Errorf("%s: %s has no value in the column %q", t.path, t.where(row), f.name)
	}
	texts := make([]string, t.count)
	for row, text := range f.texts {
		texts[row] = norm.NFC.String(text)
	}
	classes, labels := slices.Compact(slices.Sorted(slices.Values(texts))), make([]int, t.count)
	for row, text := range texts {
		labels[row], _ = slices.BinarySearch(classes, text)
	}
	warnOfLookalikes(t.path, classes)
	return intColumn(labels), classes, nil
}

// numeric returns the named fields, or else all but label and the index that pandas or R wrote.
func (t *Table) numeric(names []string, label *field) (fields []*field, err error) {
	for _, name := range names {
		f, err := t.field(name)
		if err != nil {
			return nil, err
		}
		fields = append(fields, f)
	}
	for i := range t.fields {
		f := &t.fields[i]
		if index := i == 0 && (f.name == "" || f.name == "Unnamed: 0") || strings.HasPrefix(f.name, "__index_level_"); len(names) == 0 && f != label && !index {
			fields = append(fields, f)
		}
	}
	if len(fields) == 0 {
		return nil, fmt.Errorf("%s: has no columns for the inputs", t.path)
	}
	for _, f := range fields {
		if f.numbers == nil {
			return nil, fmt.Errorf("%s: the column %q %s; name the columns to use", t.path, f.name, f.why)
		}
	}
	return fields, nil
}

func (t *Table) requireComplete(f *field) error {
	if i := slices.IndexFunc(f.numbers, func(x float64) bool { return !(math.Abs(x) <= math.MaxFloat32) }); i >= 0 {
		return fmt.Errorf("%s: %s has no finite value in the column %q; to fill such gaps, use Tensor and dataset.FromTensors", t.path, t.where(i/f.width), f.name)
	}
	return nil
}

// join puts the numbers of fields side by side, as int64 if whole is set and else as float32.
func (t *Table) join(fields []*field, whole bool) *column {
	var data []byte
	width, dtype := 0, ops.Float32
	for _, f := range fields {
		width += f.width
	}
	if whole {
		dtype = ops.Int64
	}
	for row := range t.count {
		for _, f := range fields {
			for _, x := range f.numbers[row*f.width:][:f.width] {
				if whole {
					data = binary.LittleEndian.AppendUint64(data, uint64(int64(x)))
				} else {
					data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(x)))
				}
			}
		}
	}
	return arrayColumn(&store{data: data}, array.ElementOf(dtype), width)
}
