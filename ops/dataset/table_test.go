package dataset

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"kiln/ops/internal/binfile"
	"kiln/ops/internal/expect"
)

// describeSet gives all that a table's set holds, or the error.
func describeSet(t *Table, err error, label string, inputs ...string) string {
	if err != nil {
		return err.Error()
	}
	set, err := t.Set(label, inputs...)
	if err != nil {
		return err.Error()
	}
	x, labels := set.Batch(upTo(set.Len())...)
	if labels == nil {
		return fmt.Sprint(x.DType(), x.Shape(), x.Floats())
	}
	return fmt.Sprint(x.DType(), x.Shape(), x.Floats(), labels.DType(), labels.Floats(), set.Classes())
}

func TestCSVAsSpreadsheetsSaveIt(t *testing.T) {
	const want = "float32 [2 2] [1234.5 -3 0.25 4000] int64 [1 0] [ant bee]"
	for name, text := range map[string]string{
		"plain":            "a,b,kind\n1234.5,-3,bee\n0.25,4000,ant",
		"Windows":          "\ufeffa,b,kind\r\n1234.5,-3,bee\r\n0.25,4000,ant\r\n",
		"gzipped":          string(gzipped([]byte("a,b,kind\n1234.5,-3,bee\n.25,4E+03,ant\n"))),
		"German":           "a;b;kind\n1.234,5;-3;bee\n0,25;4.000;ant\n",
		"French":           "sep=;\na;b;kind\n1\u202f234,50 €;−3;bee\n25,0 %;4\u00a0000;ant\n",
		"formatted":        "a,b,kind\n\"$1,234.50\",(3),bee\n25%,\"4,000\",ant\n",
		"tabs":             "a\tb\tKind\n1234,5\t-3\tbee\n0,25\t4000\tant\n",
		"titles and gaps":  "Measurements, 2024\n,,,,\n,a,b,kind,\n,1234.5,-3,bee,\n,,,,\n\n,0.25,4000,ant,\n,,,,\n",
		"spaces":           "a , b, \"kind\"\n 1234.5, -3, bee \n0.25, 4000, \"ant\"\n",
		"pandas' index":    ",a,b,kind\n0,1234.5,-3,bee\n1,0.25,4000,ant\n",
		"two files joined": "a,b,kind\n1234.5,-3,bee\na,b,kind\n0.25,4000,ant\n",
	} {
		table, err := ReadTable(file(t, []byte(text)))
		expect.Equal(t, name, describeSet(table, err, "kind"), want)
	}
}

func TestCSVLabelsAndOptions(t *testing.T) {
	for _, c := range []struct {
		text, label string
		options     TableOptions
		want        string
	}{
		{"x,y\n1,2\n3,0\n", "y", TableOptions{}, "[1 3] int64 [2 0] [0 1 2]"},
		{"x,y\n1,2.5\nTRUE,0\n", "y", TableOptions{}, "[1 1] float32 [2.5 0] []"},
		{"5.1,setosa\n4.9,virginica\n", "1", TableOptions{}, "[5.1 4.9] int64 [0 1] [setosa virginica]"},
		{"0,1\n5,6\n", "", TableOptions{}, "[1 2] [5 6]"},
		{"0,1\n5,6\n", "", TableOptions{NoHeader: true}, "[2 2] [0 1 5 6]"},
		{"land,2019\nPeru,6\n", "land", TableOptions{Header: true}, "[1 1] [6]"},
		{"x;y\n1.234;1\n", "y", TableOptions{Decimal: ','}, "[1234]"},
		{"x y\n1.234 1\n", "y", TableOptions{Separator: ' '}, "[1.234]"},

		{"x;y\n1.234;1\n", "y", TableOptions{}, `has "1.234" in line 2, which may be 1.234 or 1234`},
		{"x,y\n1,\"1,234\"\n", "y", TableOptions{}, "may be 1234 or 1.234"},
		{"x,y\n1,2\n\n1O,3\n", "y", TableOptions{}, `the column "x" has "1O" in line 4, which is no number`},
		{"x,y\n1,2\n1,3\n1,#DIV/0!\n", "y", TableOptions{}, `"#DIV/0!" in line 4`},
		{"x,y\n1,a\nNA,b\n", "y", TableOptions{}, `line 3 has no finite value in the column "x"`},
		{"x,y\n1,a\n2,\n", "y", TableOptions{}, `line 3 has no value in the column "y"`},
		{"x,y\n1,2\n3,4\n5,6,7\n", "y", TableOptions{}, "line 4 has 3 cells, but the table has 2"},
		{"x,y\n1,\"2\n", "y", TableOptions{}, "line 2"},
		{"x,y,y\n1,2,3\n", "y", TableOptions{}, "two columns named"},
		{"x,y\n1,2\n", "z", TableOptions{}, `has no column "z", but ["x" "y"]`},
		{"x,y\n", "y", TableOptions{}, "has no rows"},
		{"PK\x03\x04", "y", TableOptions{}, "save the sheet as CSV"},
	} {
		table, err := ReadTable(file(t, []byte(c.text)), c.options)
		if got := describeSet(table, err, c.label); !strings.Contains(got, c.want) {
			t.Errorf("%q gives %s, want %s", c.text, got, c.want)
		}
	}
}

func TestCSVKeepsAFirstRowWithMissingValues(t *testing.T) {
	for text, want := range map[string]string{
		"1,2,\n4,5,6\n7,8,9\n":          "[1 2 NaN 4 5 6 7 8 9]",
		"1,,\n4,5,\n7,8,9\n1,2,3\n":     "[1 NaN NaN 4 5 NaN 7 8 9 1 2 3]",
		"1,2,3,\n4,5,6,7\n":             "[1 2 3 NaN 4 5 6 7]",
		"1,NA,3\n4,5,6\n":               "[1 NaN 3 4 5 6]",
		"1,,3\n4,5,6\n":                 "[1 NaN 3 4 5 6]",
		"1,2\nNA,NA\n":                  "[1 2 NaN NaN]",
		"Title,,\n1,2,\n4,5,6\n7,8,9\n": "[1 2 NaN 4 5 6 7 8 9]",
	} {
		for _, options := range []TableOptions{{}, {NoHeader: true}} {
			var table *Table
			said := stderrOf(func() { table = must(ReadTable(file(t, []byte(text)), options)) })
			expect.Equal(t, fmt.Sprintf("%q with %+v", text, options), must(table.Tensor()).Floats(), want)
			if strings.Contains(said, "begins at line 2") != strings.HasPrefix(text, "Title") {
				t.Errorf("of %q it said %q", text, said)
			}
		}
	}
	table := must(ReadTable(file(t, []byte("2024,,\na,b,c\n1,2,3\n"))))
	expect.Equal(t, "the names under a title that is a number", table.Names(), "[a b c]")
}

func TestClassesOfTwoFilesAreMadeToAgree(t *testing.T) {
	set := must(must(ReadTable(file(t, []byte("x,y\n1,cow\n2,ant\n")))).Set("y"))
	_, labels := must(set.WithClasses([]string{"ant", "bee", "cow"})).Batch(0, 1)
	expectInts(t, "the labels", labels.Ints(), []int{2, 0})
	expectError(t, failure(set.WithClasses([]string{"ant"})), `the class "cow"`)
	said := stderrOf(func() {
		set = must(must(ReadTable(file(t, []byte("x,y\n1,caf\u00e9\n2,cafe\u0301\n3,Ant.\n4,ant\n")))).Set("y"))
	})
	if len(set.Classes()) != 3 || !strings.Contains(said, `"Ant." and "ant"`) {
		t.Errorf("the classes are %q, and it said %q", set.Classes(), said)
	}
}

func TestParquetAsArrowWritesIt(t *testing.T) {
	const path = "testdata/tables.parquet"
	table := must(ReadTable(path))
	expect.Equal(t, "the numbers", must(table.Tensor("double", "half", "int", "unsigned", "bool", "decimal", "gap")).T().Floats(),
		"[1.5 -2 0.25 0.5 1 -3 -7 0 2 4e+09 1 2 1 0 1 -1.25 10.5 0 1 NaN 3]")
	expect.Equal(t, "the texts", must(table.Strings("kind")), "[dog cat dog]")
	expect.Equal(t, "the set", describeSet(table, nil, "kind", "ids"), "int64 [3 2] [1 2 3 4 5 6] int64 [1 0 1] [cat dog]")
	expectInts(t, "the images", shades(must(table.Images("bool", "image", 1))), []int{0, 255, 51})
	for column, cause := range map[string]string{"gap": "row 1 has no finite", "ragged": "rows 0 and 1", "day": "DATE", "kind": "holds text"} {
		expectError(t, failure(table.Set("", column)), path, column, cause)
	}
	whole := must(os.ReadFile(path))
	expectError(t, failure(ReadTable(file(t, whole[:len(whole)-9]))), "given", "truncated or damaged Parquet")
}

// FuzzTables checks that a CSV file is refused by name, or gives a table whose columns can be asked for.
func FuzzTables(f *testing.F) {
	for _, seed := range []string{"a,b\n1,x\n", "sep=;\nt\n;a;b\n;1.234,5;(3%)\n", "1\t2\n\"3\n\"\t$4\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		given, err := binfile.FromBytes("given", data)
		if err != nil {
			return
		}
		table, err := readTable(given, TableOptions{Header: len(data)%2 == 0})
		if err != nil {
			expectError(t, err, "given")
			return
		}
		for _, name := range table.Names() {
			describeSet(table, nil, name)
		}
	})
}
