package job

import (
	"bytes"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/schollz/progressbar/v3"

	"kiln/ops"
	"kiln/ops/models"
	"kiln/ops/train"
)

// tiny is a job of a few steps, which saves in the test's folder.
func tiny() *GPT2 {
	return &GPT2{
		Options: Options{Out: ".", Steps: 2, Batch: 2, Accumulate: 1, LogEvery: 1, Rate: 1e-3, Beta2: 0.9},
		Shape:   models.GPT2Config{Layers: 1, Width: 8}, Tokenizer: "chars", Length: 4, ValEvery: 10, ValBatches: 1,
	}
}

func run(t *testing.T, job Job, stdout io.Writer, given ...string) error {
	defer ops.SetModes(ops.CurrentModes())
	if err := Recall(job, func(flag string) bool { return slices.Contains(given, flag) }); err != nil {
		return err
	}
	return Run(t.Context(), job, stdout)
}

// Its perceptron is narrower than llm.c's, its file has only lm_head.weight for the table, and its tokenizer is its own.
func TestFineTuningAPublishedGPT2(t *testing.T) {
	published := t.TempDir()
	must(t, os.CopyFS(published, os.DirFS("../../../../ops/models/testdata/published/gpt2-save-model")))
	t.Chdir(published)
	must(t, os.WriteFile("tokenizer.json", []byte(`{"model": {"vocab": {"e": 0, "t": 1, "te": 2}, "merges": ["t e"]}}`), 0o666))
	job := tiny()
	job.Weights, job.Out, job.Shape, job.Tokenizer = "model.safetensors", "out", models.GPT2Config{}, ""
	must(t, run(t, job, io.Discard))
	tuned, err := models.LoadGPT2("out/gpt2_2.safetensors")
	must(t, err)
	if tokens := tuned.Tokenizer().Encode("tee"); !slices.Equal(tokens, []int{2, 0}) {
		t.Errorf("the checkpoint's tokenizer gives %v", tokens)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func TestResumingDropsNoFlagInSilence(t *testing.T) {
	t.Chdir(t.TempDir())
	first := tiny()
	first.Shape.Dropout, first.Seed = 0.5, 3
	must(t, run(t, first, io.Discard))
	resumed := func(path string) *GPT2 {
		job := tiny()
		job.Resume, job.Steps = path, 3
		return job
	}
	for flag, want := range map[string]float64{"rate": 0.5, "dropout": 0} {
		job := resumed("gpt2_2.safetensors")
		job.Seed = 3
		must(t, run(t, job, io.Discard, "steps", "seed", flag))
		if got := job.net.Config.Dropout; got != want {
			t.Errorf("with --%s the dropout is %v, want %v", flag, got, want)
		}
	}
	expectError(t, run(t, resumed("gpt2_2.safetensors"), io.Discard, "seed"), "of --seed 3")
	expectError(t, run(t, resumed("gpt2_2.safetensors"), io.Discard, "floor"), "--floor needs --cosine")
	must(t, train.New(train.Config{Model: first.net, Loss: first.net.Loss}).Save("cell.safetensors"))
	expectError(t, run(t, resumed("cell.safetensors"), io.Discard), "holds no run of kiln train")
}

// hangUp is a terminal that closes at the first line of the log.
type hangUp struct{ closed bool }

func (h *hangUp) Write([]byte) (int, error) {
	if !h.closed {
		h.closed = true
		_ = syscall.Kill(os.Getpid(), syscall.SIGHUP)
	}
	return 0, syscall.EIO
}

func TestSavesWhenItsOutputCloses(t *testing.T) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // in case the tests run under nohup
	defer signal.Reset(syscall.SIGHUP)
	reader, pipe, err := os.Pipe()
	must(t, err)
	defer pipe.Close()
	reader.Close()
	for _, stdout := range []io.Writer{pipe, &hangUp{}} {
		t.Chdir(t.TempDir())
		job := tiny()
		job.Steps = 20_000
		expectError(t, run(t, job, stdout), "go on with --resume")
		if saved, _ := filepath.Glob("*.safetensors"); len(saved) != 1 {
			t.Errorf("after a %T closed, the checkpoints are %v", stdout, saved)
		}
	}
}

func TestResumeFlagsAreQuotedForAShell(t *testing.T) {
	o := Options{Log: "Ann's.log", Export: "out/final-1.bin", TensorBoard: "$runs"}
	want := `--resume 'my models/a.safetensors' --log_file 'Ann'\''s.log' --export out/final-1.bin --tensorboard '$runs'`
	if got := o.resumeFlags("my models/a.safetensors"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAFailedLogFileLeavesTheOutput(t *testing.T) {
	t.Chdir(t.TempDir())
	closed, err := os.Create("log.txt")
	must(t, err)
	closed.Close()
	var stdout bytes.Buffer
	r := runner{stdout: &stdout, logFile: closed, bar: progressbar.DefaultSilent(1)}
	if r.printf("step %d", 1); stdout.String() != "step 1" {
		t.Errorf("the output is %q", &stdout)
	}
}
