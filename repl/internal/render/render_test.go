package render

import (
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"kiln/ops"
	"kiln/repl/wire"
)

func drawn(value any, medium wire.Medium) Output { return FormOf(value).Draw(Target{Medium: medium}) }

func expectParts(t *testing.T, data []byte, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(string(data), part) {
			t.Errorf("no %q in %.600s", part, data)
		}
	}
}

type ring struct {
	name string
	next *ring
}

type standIn struct{ shown any }

func (s *standIn) Display() any { return s.shown }

func TestPlainValues(t *testing.T) {
	loop, itself, mirror := &ring{name: "a"}, map[string]any{}, &standIn{}
	loop.next, itself["me"], mirror.shown = loop, itself, mirror
	inner := &struct {
		n int
		p *int
	}{n: 4}
	inner.p = &inner.n
	for want, value := range map[string]any{
		"42": 42, "0.1": float32(0.1), "two words": "two words", `""`: "", "<nil>": (*ops.Tensor)(nil), "[1s 2ms]": []time.Duration{1e9, 2e6},
		"map[2:b 10:a]": map[int]string{10: "a", 2: "b"}, "broken": errors.New("broken"), "12": big.NewInt(12), "func(int)": func(int) {},
		"&{n:4 p:&4}": inner, "&{name:a next:<cycle>}": loop, "map[me:<cycle>]": itself, "7": &standIn{&standIn{7}}, "&{shown:<cycle>}": mirror,
		"[{w:Tensor [3 4] float32 b:tensor([1, 1])}]":                []struct{ w, b *ops.Tensor }{{ops.Ones(3, 4), ops.Ones(2)}},
		"[tensor(2.5000) <nil>]":                                     []*ops.Tensor{ops.Scalar(2.5), nil},
		"[0 0 0 0 0 0 0 0 0 0 … 999,980 more … 0 0 0 0 0 0 0 0 0 0]": make([]int, 1_000_000),
	} {
		if got := string(drawn(value, wire.Jupyter).Data[wire.Text]); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTensorCard(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	out := drawn(ops.New([]float32{1, 3, nan, inf, nan, 2}, 2, 3).RequireGrad(), wire.Jupyter)
	expectParts(t, out.Data[wire.Text], "Tensor [2 3] float32", ops.Device(), "requires grad", "min 1  max 3  mean 2  std 0.8165  2 NaN, 1 Inf", "[[")
	expectParts(t, out.Data[HTMLType], "Tensor [2 3]", "2 NaN, 1 Inf", "<img")
	if out := drawn(ops.Randn(2, 3, 16, 16), wire.Terminal); out.Data[wire.PNG] == nil || out.Data[HTMLType] != nil {
		t.Error("a terminal should get a picture of images, and no HTML")
	}
}

func TestStatisticsTellTheEndsApart(t *testing.T) {
	expectParts(t, drawn(ops.Linspace(99.999, 100.001, 11), wire.PlainText).Data[wire.Text], "min 99.999  max 100.001  mean 100 ")
}

func TestUniformTensorsShowValuesAndNoPicture(t *testing.T) {
	for want, x := range map[string]*ops.Tensor{"[[1, 1": ops.Ones(3, 64, 64), "NaN, NaN": ops.Full(math.NaN(), 40, 40)} {
		out := drawn(x, wire.Terminal)
		if expectParts(t, out.Data[wire.Text], want); out.Data[wire.PNG] != nil {
			t.Errorf("%s has a picture", want)
		}
	}
}

func TestCollectionsOfTensorsAreTables(t *testing.T) {
	x := ops.Arange(12).To(ops.Float32).AddScalar(-1).Sqrt()
	for _, value := range []any{
		[]*ops.Tensor{nil, x, ops.Zeros(0)}, [1]*ops.Tensor{x}, map[int]*ops.Tensor{7: x},
		&struct {
			name string
			x    *ops.Tensor
		}{"$a$", x},
	} {
		out := drawn(value, wire.Jupyter)
		expectParts(t, out.Data[HTMLType], "mathjax_ignore", "white-space:pre;color:"+Accent, Alarm+`;padding:2px 9px">1 NaN`)
		if expectParts(t, out.Data[wire.Text], "[12]", "3.162"); strings.Count(string(out.Data[wire.Text]), "NaN") != 1 {
			t.Errorf("%T shows NaN where there is none:\n%s", value, out.Data[wire.Text])
		}
	}
}

func TestImagesInAnotherRangeGetANote(t *testing.T) {
	ramp := ops.Linspace(0, 1, 64).Reshape(1, 1, 8, 8)
	for want, images := range map[string]*ops.Tensor{"from 0 to 1": ramp, "from 0 to 255": ramp.Scale(255)} {
		expectParts(t, []byte(Photos(images, 1).Text()), want)
	}
	if text := Photos(ramp.Scale(2).AddScalar(-1), 1).Text(); text != "1 image of 8 × 8" {
		t.Errorf("got %q", text)
	}
}

func TestEveryTensorHasABoundedDisplay(t *testing.T) {
	tensors := []*ops.Tensor{
		ops.Randn(64, 3, 128, 128), ops.Randn(3, 900, 900), ops.Randn(1500, 1500), ops.Randn(8, 64, 100, 100), ops.Randn(1, 1<<20),
		ops.Full(math.NaN(), 40, 40), ops.Full(3e38, 2, 200), ops.Scalar(1).Expand(2000, 3000), ops.Randn(2, 3, 5000, 1), ops.Randn(2, 1, 8, 9000),
	}
	random := rand.New(rand.NewPCG(5, 6))
	for range 300 {
		shape := make([]int, random.IntN(6))
		for i := range shape {
			shape[i] = []int{0, 1, 1, 1, 2, 3, 3, 4, 5, 9, 9, 12}[random.IntN(12)]
		}
		tensors = append(tensors, ops.Randn(shape...).To([]ops.DType{ops.Float32, ops.BFloat16, ops.Int64, ops.Bool}[random.IntN(4)]))
	}
	before := ops.CurrentModes()
	for _, x := range tensors {
		if out := drawn(x, wire.Jupyter); out.Size() > MaxBytes || len(out.Data[wire.Text]) == 0 {
			t.Errorf("shape %v takes %d bytes", x.Shape(), out.Size())
		}
	}
	if ops.CurrentModes() != before {
		t.Error("drawing changed the modes")
	}
}

func TestTableText(t *testing.T) {
	table := Table{Header: []string{"name", "bytes"}, Rows: [][]string{{"漢字", "1,024"}, {"x", "8"}}, Footer: []string{"all", "1,032"}, Shares: []float64{1, 0.05}}
	want := "name  bytes\n漢字  1,024  ██████████\nx         8  ▌\nall   1,032"
	if got := string(drawn(table, wire.PlainText).Data[wire.Text]); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestProgress(t *testing.T) {
	bar := Progress{Done: 500, Total: 2000, Elapsed: 65 * time.Second, Pace: 12340 * time.Microsecond, Detail: "loss 1"}
	expectParts(t, drawn(bar, wire.PlainText).Data[wire.Text], "▕█████               ▏ 500/2,000 · 1:05 · 0:19 left · 12.3 ms a step  loss 1")
	bar = Progress{From: 1000, Done: 1010, Total: 1100, Pace: 999_700 * time.Microsecond}
	expectParts(t, drawn(bar, wire.PlainText).Data[wire.Text], "▕██                  ▏ 1,010/1,100", "1.0 s a step")
}

func TestSmallActivationsAreNotCalledFilters(t *testing.T) {
	for want, x := range map[string]*ops.Tensor{"outputs down": ops.Randn(8, 16, 3, 3), "[0, 1]": ops.Randn(8, 16, 7, 7)} {
		expectParts(t, FormOf(x).(Card).Picture.SVG(), want)
	}
}
