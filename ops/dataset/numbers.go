package dataset

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// missing are the ways in which spreadsheets, pandas and R write that a cell has no value, in lower case.
var missing = []string{"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}

func isMissing(cell string) bool { return slices.Contains(missing, strings.ToLower(cell)) }

// grouped matches the whole part of a number that has marks between its thousands, once each mark has become "_".
var grouped = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(_\d{2,3})*_\d{3}$`)

// parseNumber reads a cell as a spreadsheet shows it, such as 1,234.5, -12%, ($3) or TRUE. It gives NaN for a missing value.
func parseNumber(cell string, decimal rune) (float64, bool) {
	const goSyntax = "_xX" // ParseFloat takes 1_000 and 0x1p3, which in a table are text
	if decimal == '.' && !strings.ContainsAny(cell, goSyntax) {
		if x, err := strconv.ParseFloat(cell, 64); err == nil {
			return x, true
		}
	}
	switch {
	case isMissing(cell):
		return math.NaN(), true
	case strings.EqualFold(cell, "true"):
		return 1, true
	case strings.EqualFold(cell, "false"):
		return 0, true
	}
	cell = strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Sc, r) { // a currency
			return -1
		}
		return r
	}, strings.ReplaceAll(cell, "−", "-")))
	if inner, ok := strings.CutPrefix(cell, "("); ok && strings.HasSuffix(inner, ")") {
		cell = "-" + strings.TrimSpace(strings.TrimSuffix(inner, ")"))
	}
	cell, percent := strings.CutSuffix(cell, "%")
	whole, fraction, hasFraction := strings.Cut(strings.TrimSpace(cell), string(decimal))
	marked := strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || strings.ContainsRune(".,'’", r) {
			return '_'
		}
		return r
	}, whole)
	if strings.ContainsAny(cell, goSyntax) || marked != whole && !grouped.MatchString(marked) {
		return 0, false
	}
	if cell = strings.ReplaceAll(marked, "_", ""); hasFraction {
		cell += "." + fraction
	}
	x, err := strconv.ParseFloat(cell, 64)
	if percent {
		x /= 100
	}
	return x, err == nil
}

// isNumber reports whether a cell holds a number, with either decimal mark.
func isNumber(cell string) bool {
	return slices.ContainsFunc([]rune{'.', ','}, func(decimal rune) bool {
		x, ok := parseNumber(cell, decimal)
		return ok && !math.IsNaN(x)
	})
}

func mostlyNumbers(cells []string) bool {
	return 2*len(slices.DeleteFunc(slices.Clone(cells), isNumber)) < len(cells)
}

// parseColumn returns the numbers in cells, or nil and the first row that holds none.
func parseColumn(cells []string, decimal rune) (numbers []float64, bad int) {
	for row, cell := range cells {
		x, ok := parseNumber(cell, decimal)
		if !ok {
			return nil, row
		}
		numbers = append(numbers, x)
	}
	return numbers, 0
}

// parseNumbers gives numbers to the fields that hold only those. A column such as 1,234 and 5,678 reads
// differently with each decimal mark, and takes the one that other columns show the file to have.
func (t *Table) parseNumbers(o TableOptions) {
	// withComma has each field's numbers if the comma is the decimal mark. A mark is shown if some field reads only with it.
	withComma, shown := make([][]float64, len(t.fields)), map[rune]bool{}
	for i := range t.fields {
		f := &t.fields[i]
		var bad, badWithComma int
		if f.numbers, bad = parseColumn(f.texts, cmp.Or(o.Decimal, '.')); o.Decimal == 0 && slices.ContainsFunc(f.texts, hasMark) {
			withComma[i], badWithComma = parseColumn(f.texts, ',')
			shown['.'] = shown['.'] || f.numbers != nil && withComma[i] == nil
			shown[','] = shown[','] || f.numbers == nil && withComma[i] != nil
		}
		if bad = max(bad, badWithComma); f.numbers == nil && withComma[i] == nil && t.count > 0 {
			f.why = fmt.Sprintf("has %.40q in %s, which is no number", f.texts[bad], t.where(bad))
		}
	}
	for i := range t.fields {
		f := &t.fields[i]
		switch row := slices.IndexFunc(f.texts, hasMark); {
		case withComma[i] == nil:
		case f.numbers == nil || shown[','] && !shown['.']:
			f.numbers = withComma[i]
		case shown['.'] && !shown[','] || o.Separator != ';' && !strings.Contains(f.texts[row], ","):
		default:
			f.why = fmt.Sprintf("has %q in %s, which may be %v or %v; give ReadTable a TableOptions with the Decimal mark",
				f.texts[row], t.where(row), f.numbers[row], withComma[i][row])
			f.numbers = nil
		}
		f.width, f.whole = 1, !slices.ContainsFunc(f.numbers, func(x float64) bool { return x != math.Trunc(x) || math.Abs(x) > 1<<53 })
	}
}

func hasMark(cell string) bool { return strings.ContainsAny(cell, ".,") }
