package dataset

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"slices"
	"strconv"
	"strings"

	"kiln/ops/internal/binfile"
)

// A record is a row of a CSV file that is not blank, with its cells trimmed.
type record struct {
	cells []string
	line  int
}

// filled returns the number of cells up to the last that is not empty.
func (r record) filled() int {
	n := len(r.cells)
	for n > 0 && r.cells[n-1] == "" {
		n--
	}
	return n
}

func readCSV(f *binfile.File, o TableOptions) (*Table, error) {
	text, err := readText(f)
	if err != nil {
		return nil, err
	}
	if first, rest, _ := strings.Cut(text, "\n"); len(first) == len("sep=;") && strings.HasPrefix(first, "sep=") { // Excel's hint
		if text = "\n" + rest; o.Separator == 0 {
			o.Separator = rune(first[len("sep=")])
		}
	}
	if o.Separator == 0 {
		o.Separator = findSeparator(text)
	}
	records, err := readRecords(text, o.Separator, math.MaxInt)
	if err != nil {
		return nil, f.Errorf("%w", err)
	}
	t := &Table{path: f.Name()}
	if len(records) == 0 {
		return t, nil
	}
	start := countTitles(records)
	hasHeader := o.Header || !o.NoHeader && !lacksHeader(records[start:])
	for !hasHeader && start > 0 && couldBeData(records[start-1], records[start]) {
		start-- // no title, but a row whose last values are missing
	}
	if start > 0 {
		fmt.Fprintf(log.Writer(), "%s: the table begins at line %d; what is above it is taken as a title, and skipped\n", f.Name(), records[start].line)
	}
	records = records[start:]
	var names []string
	if hasHeader {
		names, records = records[0].cells[:records[0].filled()], records[1:]
	} else if names = countTo(countColumns(records)); !o.NoHeader {
		fmt.Fprintf(log.Writer(), "%s: line %d looks like data, so the columns are named 0 to %d; if it is the header, give TableOptions{Header: true}\n",
			f.Name(), records[0].line, len(names)-1)
	}
	if err := t.fill(names, records); err != nil {
		return nil, f.Errorf("%w", err)
	}
	t.parseNumbers(o)
	return t, nil
}

func readRecords(text string, separator rune, limit int) (records []record, err error) {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = separator, -1, separator != '\t' && separator != ' '
	for len(records) < limit {
		cells, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return records, err
		}
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
		}
		line, _ := r.FieldPos(0)
		if row := (record{cells, line}); row.filled() > 0 {
			records = append(records, row)
		}
	}
	return records, nil
}

// findSeparator returns the character that cuts the most of the first rows into one number of cells.
// The comma comes last, as it may also be the decimal mark.
func findSeparator(text string) rune {
	best, most := ',', 0
	for _, separator := range "\t;|," {
		records, _ := readRecords(text, separator, 100)
		if width, rows := commonWidth(records, func(r record) int { return len(r.cells) }); width > 1 && rows > most {
			best, most = separator, rows
		}
	}
	return best
}

// commonWidth returns the width that most records have, the largest of any that tie, and how many have it.
func commonWidth(records []record, widthOf func(record) int) (width, rows int) {
	counts := map[int]int{}
	for _, r := range records {
		w := widthOf(r)
		if counts[w]++; counts[w] > rows || counts[w] == rows && w > width {
			width, rows = w, counts[w]
		}
	}
	return width, rows
}

// countTitles counts the records above the table: those that are narrower than most, and have one or two cells.
func countTitles(records []record) (n int) {
	width, _ := commonWidth(records, record.filled)
	for n < len(records)-1 && records[n].filled() < min(width, 3) {
		n++
	}
	return n
}

// couldBeData reports whether r has a number or a missing value in every column in which the record below it has a number.
func couldBeData(r, below record) bool {
	if len(r.cells) < below.filled() {
		return false
	}
	for i, cell := range below.cells {
		if isNumber(cell) && !isNumber(r.cells[i]) && !isMissing(r.cells[i]) {
			return false
		}
	}
	return true
}

// lacksHeader reports whether the first record could be data, and has a number in a column that may hold numbers.
func lacksHeader(records []record) bool {
	first, second := records[0].cells[:records[0].filled()], records[min(1, len(records)-1)]
	if len(first) > 1 && slices.Equal(first, countTo(len(first))) || first[0] == "" { // as pandas names columns
		return false
	}
	for i, cell := range first[:min(len(first), len(second.cells))] {
		if isNumber(cell) && (isNumber(second.cells[i]) || isMissing(second.cells[i])) {
			return couldBeData(records[0], second)
		}
	}
	return false
}

// countColumns returns the width of a table that has no header. Its first record may end in missing values.
func countColumns(records []record) (width int) {
	for _, r := range records {
		if len(r.cells) == len(records[0].cells) {
			width = max(width, r.filled())
		}
	}
	return width
}

func countTo(n int) (names []string) {
	for i := range n {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

// fill gives the table its texts. It leaves out columns with no name and no values, and a header that comes again.
func (t *Table) fill(names []string, records []record) error {
	t.fields = make([]field, len(names))
	for i, name := range names {
		t.fields[i].name = strings.Join(strings.Fields(name), " ")
	}
	for _, r := range records {
		if slices.Equal(r.cells[:r.filled()], names) && !isNumber(names[0]) {
			continue
		}
		if r.filled() > len(names) || len(r.cells) < len(names) {
			return fmt.Errorf("line %d has %d cells, but the table has %d columns: %.80q", r.line, len(r.cells), len(names), strings.Join(r.cells, " | "))
		}
		for i := range t.fields {
			t.fields[i].texts = append(t.fields[i].texts, r.cells[i])
		}
		t.count, t.lines = t.count+1, append(t.lines, r.line)
	}
	t.fields = slices.DeleteFunc(t.fields, func(f field) bool {
		return f.name == "" && !slices.ContainsFunc(f.texts, func(text string) bool { return text != "" })
	})
	return nil
}
