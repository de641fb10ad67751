package repl

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const lesson = `
import mathrand "math/rand/v2"

const width = 4

type Layer interface{ Forward(x *ops.Tensor) *ops.Tensor }

type Gain struct{ g *ops.Tensor }

func (l Gain) Forward(x *ops.Tensor) *ops.Tensor { return x.Mul(l.g) }

type Net struct {
	first  *nn.Linear
	layers []Layer
}

func (n *Net) Forward(x *ops.Tensor) *ops.Tensor {
	x = n.first.Forward(x)
	for _, l := range n.layers {
		x = l.Forward(x)
	}
	return x
}

type Pair[T any] struct{ a, b T }

ops.Seed(3)
gain := Gain{ops.Ones(width).RequireGrad()}
net := &Net{nn.NewLinear(width, width), []Layer{gain, gain}}
opt := optim.NewAdamW(nn.Params(net), 1e-2)
schedule := diffusion.Cosine(20)
dice := mathrand.New(mathrand.NewPCG(1, 2))
pair := Pair[time.Duration]{time.Second, time.Minute}
var losses []float64

func step() {
	x := ops.Randn(dice.IntN(5)+1, width)
	loss := ops.MSE(net.Forward(x), x)
	opt.ZeroGrad()
	loss.Backward()
	opt.Step()
	losses = append(losses, loss.Item())
}

for range 3 {
	step()
}
`

const goOn = "for range 4 { step() }\nfmt.Print(losses, gain.g.Floats(), pair, schedule.AlphaBar()[3])"

func TestRestoredTrainingGoesOnBitForBit(t *testing.T) {
	c := start(t)
	c.must(lesson)
	c.expect("%save", "Saved 8 definitions and 7 variables to session.kiln\n")
	want := c.must(goOn)
	c.must("%reset\nops.Seed(9)\nother := 1\nnet := \"replaced\"")
	c.expect("%restore", "Restored 8 definitions and 7 variables from session.kiln\n")
	c.expect(goOn, want)
	c.expect("other", "=> 1\n")
}

func TestRestoredScalarStillCountsAsAnInteger(t *testing.T) {
	c := start(t)
	c.must(`ids := ops.Scalar(1).To(ops.Int64)
edited := ops.Scalar(1)
edited.CopyFrom(ops.Scalar(2))
all := []*ops.Tensor{
	ops.Scalar(1), ops.Scalar(-(1<<40 + 1)), ops.Scalar(math.Copysign(0, -1)), ops.Scalar(3).Expand(2),
	ops.Scalar(0.5), ops.Ones(1), edited, ops.Scalar(4).RequireGrad(),
}
view := all[0].Reshape(1)`)
	const sums = `for _, x := range all {
	if sum := ids.Add(x); sum.DType() == ops.Int64 {
		fmt.Print(sum.Ints())
	} else {
		fmt.Print("float", sum.Floats())
	}
}
fmt.Print(all[2].Item())`
	const want = "[2][-1099511627776][1][4 4]float[1.5]float[2]float[3]float[5]-0"
	c.expect(sums, want)
	for range 2 {
		c.must("%save\n%reset\n%restore")
		c.expect(sums, want)
	}
	c.expect("view.CopyFrom(ops.Scalar(0.25))\nids.Add(all[0]).Item()", "=> 1.25\n")
}

// testdata/version1.kiln was saved after the lesson. Every later kiln must read it.
func TestVersion1StillOpens(t *testing.T) {
	sample, _ := filepath.Abs("testdata/version1.kiln")
	c := start(t)
	const summary = `for range 4 { step() }; fmt.Printf("%.3f %v %.3f", losses, pair, schedule.AlphaBar()[3])`
	c.must("%restore " + sample)
	got := c.must(summary)
	c.must("%reset\n" + lesson)
	c.expect(summary, got)
}

// testdata/version1-plots.kiln holds an animation, whose type has since moved, and a picture.
func TestVersion1PlotsStillOpen(t *testing.T) {
	sample, _ := filepath.Abs("testdata/version1-plots.kiln")
	c := start(t)
	c.expect("%restore "+sample, "Restored 0 definitions and 2 variables from "+sample+"\n")
	mentions(t, c.must("display.Show(movie, picture)"), "trajectory of [1 1 4 4]", "2 images of 4 × 4")
	c.must(`if err := picture.Save("picture.png"); err != nil { panic(err) }`)
}

func TestBuiltInValuesAreKept(t *testing.T) {
	c := start(t)
	c.must(`batches := dataset.NewLoader(dataset.FashionMNIST(), 2)
		net := models.NewUNet(models.UNetConfig{Channels: 1, Width: 32})
		batches.Next()
		0`)
	if got := c.must("%save"); strings.Contains(got, "Not kept") {
		t.Error(got)
	}
	const use = "net.Forward(batches.Next(), ops.Ones(2)).Stats()"
	want := c.must(use)
	c.must("%reset\n%restore")
	c.expect(use, want)
}

func TestTrainerIsKept(t *testing.T) {
	c := start(t)
	c.must(smallModel + `func loss(_, _ *ops.Tensor) *ops.Tensor { return net.Forward(ops.Randn(2, 4, 8, 8)).Mean() }
		trainer := train.New(train.Config{Model: net, Loss: loss, EMA: 0.9})
		trainer.Run(3)`)
	if got := c.must("%save"); strings.Contains(got, "Not kept") {
		t.Error(got)
	}
	const more = "trainer.Run(3)\nnn.Params(net)[1].Floats()"
	want := c.must(more)
	c.must("%reset\n%restore")
	c.expect(more, want)
}

func TestTrainerOutlivesItsClosures(t *testing.T) {
	const loss, schedule = "func(x, _ *ops.Tensor) *ops.Tensor { return net.Forward(x).Square().Mean() }", "optim.Cosine(2, 20, 0)"
	for _, pause := range []string{"trainer.Advance(); trainer.Advance()", "trainer.Start(0)"} {
		c := start(t)
		c.must(`net := nn.NewSequential(nn.NewConv2D(1, 2, 3), nn.NewBatchNorm(2), nn.NewDropout(0.5))
			trainer := train.New(train.Config{Model: net, Data: dataset.NewLoader(dataset.FashionMNIST(), 2), Loss: ` + loss + `, Schedule: ` + schedule + `})
			trainer.StopOn(train.NaN())
			trainer.Every(2, func(train.Progress) {})
			trainer.Run(3)`)
		got := c.must(pause + "\n%save")
		for _, call := range []string{"SetLoss", "SetSchedule", "StopOn", "Every"} {
			if !strings.Contains(got, call) {
				t.Errorf("%s is not advised in %q", call, got)
			}
		}
		const more = "trainer.Wait(); trainer.Run(3)\nfmt.Print(trainer.History().Current().Losses, nn.Buffers(net)[0].Tensor.Floats())"
		want := c.must(more)
		c.must("%reset\n%restore")
		const refusal = "func() { defer func() { fmt.Print(strings.Contains(fmt.Sprint(recover()), %q)) }(); trainer.Run(1) }()"
		c.expect(fmt.Sprintf(refusal, "SetLoss"), "true")
		c.must("trainer.SetLoss(" + loss + ")")
		c.expect(fmt.Sprintf(refusal, "SetSchedule"), "true")
		c.must("trainer.SetSchedule(" + schedule + ")")
		c.expect(more, want)
	}
}

func TestSaveNamesWhatItLeaves(t *testing.T) {
	c := start(t)
	c.must("type T struct{ a int }\nold := T{1}\nfunc field(t T) int { return t.a }\nboxed := any(old)\nwhen := time.Unix(5, 0)\nsum := sha()\nfunc sha() *list.List { return list.New() }")
	c.must(`type T struct{ b string }
		time, list := 1, 2
		double := func(n int) int { return 2 * n }
		func quadruple(n int) int { return double(double(n)) }
		func main() { fmt.Println("ran") }
		steps := []func(int) int{quadruple}
		done := make(chan bool)
		y := ops.Ones(2).RequireGrad().Sum()`)
	mentions(t, c.must("%save 'my session'"), "Not kept:", "old: ", "boxed: ", "double: it holds a closure; functions use it",
		"field: ", "done: it holds a channel", "y: the history")
	if got := c.must("%reset\n%restore my session"); strings.Contains(got, "ran") || !strings.Contains(got, "double: ") {
		t.Errorf("restoring ran main, or did not say what is missing: %s", got)
	}
	c.expect("fmt.Print(when.Unix(), time, sum.Len(), y.Item())", "5 1 0 2")
	c.fails("done", "undefined: done")
	c.fails("quadruple(1)", "nil pointer")
	c.expect("double = func(n int) int { return n + n }\nquadruple(1) + steps[0](2)", "=> 12\n")
}

func TestSaveNamesDefinitionsThatWouldChange(t *testing.T) {
	c := start(t)
	c.must("const batch = 2\nconst steps, epochs = 8 / batch, 3\ntype Row [batch]int\ntype Rows []Row")
	c.must("const batch = 4")
	got := c.must("%save")
	mentions(t, got, "steps: it was 4 and comes back as 2", "Row: it was [2]int and comes back as [4]int")
	if strings.Count(got, "comes back") != 2 {
		t.Errorf("too much is named: %s", got)
	}
	mentions(t, c.must("%reset\n%restore"), "steps: it was 4")
}

func TestRestoreKeepsWhatItCan(t *testing.T) {
	c := start(t)
	c.must(`type T struct{ a int }
		type Shape struct{}
		func (Shape) String() string { return fmt.Sprint(T{}.a) }
		var shown fmt.Stringer = Shape{}
		n := 3`)
	c.must("type T struct{}\n%save\n%reset\nshown := 7")
	mentions(t, c.must("%restore"), "Shape.String: ", "shown: ")
	c.expect("fmt.Print(shown, n)", "7 3")
}

func TestASaveThatWouldDropSomethingKeepsTheEarlierFile(t *testing.T) {
	const model = "type Net struct{ w *ops.Tensor }\nnet := &Net{ops.Randn(2).RequireGrad()}\nfunc f() {}\nn := 1\n"
	for between, want := range map[string]string{
		"%reset":                                 "lacks its Net, f, net and n",
		"type Net struct{ w, b *ops.Tensor }":    "lacks its net",
		"n := `text`":                            "lacks its n",
		"%reset\nops.Seed(1)\n" + model:          "its weights",
		"net := &Net{ops.Ones(2).RequireGrad()}": "its weights",
		"%reset\n" + model:                       "",
		"ops.NoGrad(func() { net.w.Set(1, 0) })\nn := 2\nfunc f() { n++ }\nmore := 1": "",
		"%reset\n%restore\nops.NoGrad(func() { net.w.Set(1, 0) })":                    "",
	} {
		t.Run("", func(t *testing.T) {
			c := start(t)
			weights := c.must("%reset\n" + model + "net.w")
			c.must("%save\n" + between)
			got := c.must("%save")
			if entries, _ := os.ReadDir("."); want == "" {
				if len(entries) != 1 || strings.Contains(got, "earlier") {
					t.Errorf("after %s, the files are %v: %s", between, entries, got)
				}
				return
			}
			mentions(t, got, "The earlier session.kiln is kept as session-2.kiln", want)
			c.must("%reset\n%restore session-2.kiln")
			c.expect("net.w", weights)
		})
	}
}

func TestASaveKeepsTheResultsOfAnotherSession(t *testing.T) {
	c := start(t)
	c.must("var losses []float64\n%save\nlosses = append(losses, 0.5)\n%save")
	mentions(t, c.must("%reset\nvar losses []float64\n%save"), "kept as session-2.kiln", "another session")
	c.must("%restore session-2.kiln")
	c.expect("fmt.Print(losses)", "[0.5]")
}

func TestASaveKeepsWhatAnotherSessionHadUnderTheSameNames(t *testing.T) {
	const first = "func f() int { return 1 }\na, b := 1, 2\n"
	for _, second := range []string{"func f() int { return 2 }\na, b := 1, 2\n", "func f() int { return 1 }\na, b := 2, 1\n"} {
		t.Run("", func(t *testing.T) {
			c := start(t)
			mentions(t, c.must(first+"%save\n%reset\n"+second+"%save"), "kept as session-2.kiln", "another session")
			c.must("%reset\n%restore session-2.kiln")
			c.expect("fmt.Print(f(), a, b)", "1 1 2")
		})
	}
}

func TestSaveKeepsMainAndNamesHooks(t *testing.T) {
	c := start(t)
	c.must(netCell + trainerCell + "nn.Params(net)[0].OnGrad(func(*ops.Tensor) {})\nfunc main() { fmt.Print(`ran`) }")
	mentions(t, c.must("%save"), "\n  net: only the hooks on gradients")
	if got := c.must("%reset\n%restore"); strings.Contains(got, "ran") {
		t.Errorf("restoring ran main: %s", got)
	}
	c.expect("main()", "ran")
}

func TestFailedSaveOrRestoreLosesNothing(t *testing.T) {
	c := start(t)
	c.must("x := ops.Ones(1000)\n%save")
	saved, _ := os.ReadFile(defaultSnapshot)
	write(t, "short.kiln", string(saved[:len(saved)/2]))
	write(t, "notes.txt", "mine")
	c.must("x := 5")
	c.fails("%restore short.kiln", "short.kiln", "cut short")
	c.fails("%restore none.kiln", "none.kiln", "no such file")
	c.fails("%save notes.txt", "notes.txt exists")
	c.fails("%save no/folder.kiln", "saving no/folder.kiln")
	c.expect("x", "=> 5\n")

	c.must("x := ops.Ones(3 << 20)")
	withFullDisk(t, func() { c.fails("%save", "saving session.kiln") })
	if now, _ := os.ReadFile(defaultSnapshot); string(now) != string(saved) {
		t.Error("the earlier file changed")
	}
	if entries, _ := os.ReadDir("."); len(entries) != 3 {
		t.Errorf("left behind: %v", entries)
	}
}

func TestSaveFollowsALinkAndSparesAPipe(t *testing.T) {
	c := start(t)
	c.must("!mkfifo pipe; touch far.kiln; ln -s far.kiln near.kiln\nx := 1\n%save near.kiln\n%reset\n%restore far.kiln")
	c.expect("x", "=> 1\n")
	c.fails("%save pipe", "not a regular file")
	c.fails("%restore pipe", "not a regular file")
	c.must("!test -p pipe && test -L near.kiln")
}

// withFullDisk runs f while no file can grow past 8 MiB, which leaves room for the log of go test.
func withFullDisk(t *testing.T, f func()) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 8 << 20, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	defer syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit) //nolint:errcheck // it was just read
	f()
}
