package repl

import (
	"fmt"
	"strings"
	"testing"

	"kiln/repl/internal/stdio"
	"kiln/repl/wire"
)

func TestOutputArrivesInOrder(t *testing.T) {
	c := start(t)
	c.must("import \"syscall\"\nlog.SetFlags(0)")
	var want strings.Builder
	for i := range 200 {
		fmt.Fprintf(&want, "a«b»c«d\n»e«f»-> %d\n«g\n»h", i)
	}
	c.expect(`for i := range 200 {
		fmt.Print("a")
		fmt.Fprint(os.Stderr, "b")
		syscall.Write(1, []byte("c"))
		log.Print("d")
		io.StringWriter(os.Stdout).WriteString("e")
		io.StringWriter(os.Stderr).WriteString("f")
		display.Show(i)
		println("g")
		var wg sync.WaitGroup
		wg.Go(func() { fmt.Printf("h") })
		wg.Wait()
	}`, want.String())
}

func TestLargeWritesArriveWhole(t *testing.T) {
	c := start(t)
	if got := c.must(`_, _ = io.StringWriter(os.Stdout).WriteString(strings.Repeat("é世", 300_000))`); got != strings.Repeat("é世", 300_000) {
		t.Errorf("got %d bytes", len(got))
	}
}

func TestOutputBetweenCells(t *testing.T) {
	c := start(t)
	c.must(`done := make(chan bool)
	go func() {
		defer close(done)
		for _, err := os.Stat("go"); err != nil; _, err = os.Stat("go") {
			time.Sleep(time.Millisecond)
		}
		io.StringWriter(os.Stdout).WriteString("late")
	}()`)
	write(t, "go", "")
	c.await(func() bool { return c.shown.String() == "late" })
	c.must("<-done")
}

func TestPrintFollowsAChangedStdout(t *testing.T) {
	start(t).expect(`old := os.Stdout
		os.Stdout, _ = os.Create("out")
		fmt.Print("filed")
		os.Stdout = old
		text, _ := os.ReadFile("out")
		string(text)`, "=> filed\n")
}

func TestClosingStandardFilesHarmsNoLaterCell(t *testing.T) {
	c := start(t)
	c.must("os.Stdin.Close(); os.Stdout.Close(); os.Stderr.Close()\nf, _ := os.Create(\"mine\")")
	c.lines <- "7"
	c.expect("var n int\nfmt.Scan(&n)\nfmt.Fprint(f, n)\nio.StringWriter(os.Stdout).WriteString(\"it is \")\n!cat mine", "it is 7")
}

func TestOutputLimit(t *testing.T) {
	const flood = `for range 65 { fmt.Print(strings.Repeat("x", 1<<20)) }`
	t.Run("notebook", func(t *testing.T) {
		c := start(t)
		if got := c.must(flood); strings.Count(got, "the limit") != 1 || strings.Index(got, "«") != stdio.MaxOutput {
			t.Errorf("got %d bytes, ending in %q", len(got), got[len(got)-100:])
		}
		c.expect(`fmt.Print("more")`, "more")
	})
	t.Run("pipe", func(t *testing.T) {
		if got := startOn(t, wire.PlainText).must(flood); len(got) != 65<<20 {
			t.Errorf("got %d bytes", len(got))
		}
	})
}

func TestStandardInput(t *testing.T) {
	c := start(t)
	c.must("lines := bufio.NewReader(os.Stdin)\ntime.Sleep(100 * time.Millisecond)")
	if c.asked != 0 {
		t.Error("asked for input that nothing reads")
	}
	c.lines <- "3 4"
	c.lines <- "héllo"
	c.expect("var a, b int\nfmt.Scanln(&a, &b)\na * b", "=> 12\n")
	c.expect(`line, _ := lines.ReadString('\n'); fmt.Print(line)`, "héllo\n")

	if out := c.Execute(t.Context(), wire.Cell{Code: "_, err := lines.ReadByte(); err"}); out.Error != nil || c.take() != "=> EOF\n" {
		t.Error("a cell without standard input did not find its end")
	}
	c.lines <- "one"
	c.lines <- "two"
	close(c.lines)
	c.expect("rest, _ := io.ReadAll(lines); fmt.Printf(\"%s\", rest)", "one\ntwo\n")
}

func TestInterruptedReadGoesNoFurther(t *testing.T) {
	c := start(t)
	c.must(`answer := "old"`)
	interrupt := c.background(`fmt.Print("started"); line, _ := bufio.NewReader(os.Stdin).ReadString('\n'); answer = line`)
	c.await(func() bool { return c.asked > 0 })
	interrupt()
	c.expect("answer", "=> old\n")
}

func TestLongStandardInput(t *testing.T) {
	c := startOn(t, wire.PlainText)
	go func() {
		for i := range 20_000 {
			c.lines <- fmt.Sprint(i)
		}
		close(c.lines)
	}()
	c.expect(`sum := 0
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			n, _ := strconv.Atoi(lines.Text())
			sum += n
		}
		sum`, "=> 199990000\n")
}

func TestInputThatACellLeavesIsThereForTheNext(t *testing.T) {
	c := startOn(t, wire.PlainText)
	go func() {
		for range 600 {
			c.lines <- "x"
		}
		close(c.lines)
	}()
	c.must("io.CopyN(io.Discard, os.Stdin, 2*550)\ntime.Sleep(100 * time.Millisecond)")
	c.expect("rest, _ := io.ReadAll(os.Stdin); len(rest) / 2", "=> 50\n")
}

func BenchmarkHundredThousandPrints(b *testing.B) {
	c := start(b)
	for b.Loop() {
		if got := c.must("for i := range 100_000 { fmt.Println(i) }"); strings.Count(got, "\n") != 100_000 {
			b.Fatal("lost lines")
		}
	}
}
