package main

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/models"
	"kiln/ops/nn"
	"kiln/ops/tensorio"
)

// trainWith runs `kiln train` in this process, in the test's folder.
func trainWith(out io.Writer, args string) error {
	defer ops.SetModes(ops.CurrentModes())
	cmd := trainCommand()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetOut(out)
	cmd.SetArgs(strings.Fields(args))
	return cmd.Execute()
}

var trainTimes = regexp.MustCompile(` \| cur time \d+\.\d{4} s`)

// trainLog returns the log without its times.
func trainLog(t *testing.T, args string) string {
	t.Helper()
	var out bytes.Buffer
	mustTrain(t, trainWith(&out, args))
	return trainTimes.ReplaceAllString(out.String(), "")
}

func mustTrain(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const (
	tinyUNetFlags = "unet --width 8 --multipliers 1,2 --blocks 1 --batch 2 "
	tinyGPT2Flags = "gpt2 --width 16 --layers 1 --length 8 "
)

func TestTrainResumesExactly(t *testing.T) {
	t.Chdir(t.TempDir())
	mustTrain(t, os.WriteFile("text.txt", []byte("\ufeff"+strings.Repeat("to be, or not to be\r\n", 50)), 0o666))
	mustTrain(t, os.Mkdir("pictures", 0o777))
	for _, name := range []string{"a.png", "b.png", "c.png"} {
		mustTrain(t, tensorio.WriteImage(filepath.Join("pictures", name), ops.Rand(3, 9, 11)))
	}
	for stem, args := range map[string]string{
		"model":       tinyUNetFlags + "--classes --predict v --zero_snr --min_snr 5 --timesteps 20 --samples 2 --ema 0.9 --export small.safetensors",
		"gpt2":        tinyGPT2Flags + "--data_file text.txt --tokenizer chars --dropout 0.1 --val_every 2 --sample_every 4 --weight_decay 0.1",
		"autoencoder": "autoencoder --width 4 --data_file pictures --size 8 --batch 2 --accumulate 2",
	} {
		whole := trainLog(t, args+" --steps 6 --rate 0.01 --warmup 1 --cosine --clip 1 --log_every 1 --save_every 3")
		resumed := trainLog(t, strings.Fields(args)[0]+" --resume models/"+stem+"_3.safetensors")
		if !strings.HasPrefix(resumed, "step    4/6 | loss ") || ops.Device() == "cpu" && !strings.HasSuffix(whole, resumed) {
			t.Errorf("%s logs\n%s\nand resumed\n%s", stem, whole, resumed)
		}
	}
	mustTrain(t, os.Rename("small.safetensors", "kept.safetensors"))
	trainLog(t, "unet --resume models/model_6.safetensors")
	if _, err := os.Stat("small.safetensors"); err == nil {
		t.Error("a checkpoint chose where to write")
	}
	_, err := models.LoadUNet("kept.safetensors")
	mustTrain(t, err)
	_, err = tensorio.ReadImage("models/model_6.png")
	mustTrain(t, err)
}

// The first release's kiln train saved this checkpoint at step 4 of 8, with dropout, clipping and a schedule.
func TestTrainResumesARunOfTheFirstRelease(t *testing.T) {
	const want = 3.608534 // the loss that the release logged at step 8
	log := trainLog(t, "gpt2 --resume testdata/version1-gpt2.safetensors --precision fp32 --out "+t.TempDir())
	_, last, _ := strings.Cut(log, "8/8 | loss ")
	var got float64
	if _, err := fmt.Sscan(last, &got); err != nil || math.Abs(got-want) > 1e-4 {
		t.Errorf("the last loss should be %v:\n%s", want, log)
	}
}

func TestTrainLogsTheSameMeanWhenResumed(t *testing.T) {
	t.Chdir(t.TempDir())
	whole := trainLog(t, "autoencoder --width 4 --batch 2 --steps 5 --save_every 3")
	if resumed := trainLog(t, "autoencoder --resume models/autoencoder_3.safetensors"); ops.Device() == "cpu" && resumed != whole {
		t.Errorf("the log is %q, and resumed %q", whole, resumed)
	}
}

func TestTrainTakesAStateDict(t *testing.T) {
	t.Chdir(t.TempDir())
	net := models.NewAutoencoder(models.AutoencoderConfig{Channels: 1, Width: 4})
	net.ConvOut.Bias.Detach().Fill(7)
	mustTrain(t, tensorio.WriteSafetensors("torch.safetensors", nn.State(net), nil))
	const args = "autoencoder --model_weights torch.safetensors --batch 2 --steps 1 --rate 0 --log_file logs/log.txt --width "
	if err := trainWith(io.Discard, args+"6"); err == nil || !strings.Contains(err.Error(), "give that by flags") {
		t.Errorf("another width gives %v", err)
	}
	trainLog(t, args+"4")
	trained, err := models.LoadAutoencoder("models/autoencoder_1.safetensors")
	mustTrain(t, err)
	if bias := trained.ConvOut.Bias.Item(); bias != 7 {
		t.Errorf("the bias is %v, want 7", bias)
	}

	gpt := models.NewGPT2(models.GPT2Config{Context: 8, Vocab: 3, PaddedVocab: 4, Layers: 1, Width: 16})
	mustTrain(t, tensorio.WriteSafetensors("torch.safetensors", nn.State(gpt), nil))
	mustTrain(t, os.WriteFile("text.txt", []byte(strings.Repeat("abc", 200)), 0o666))
	trainLog(t, tinyGPT2Flags+"--model_weights torch.safetensors --data_file text.txt --tokenizer chars --steps 1")
}

func TestTrainTakesTheFilesOfUNetCu(t *testing.T) {
	t.Chdir(t.TempDir())
	net := models.NewUNet(models.UNetConfig{Channels: 1, Width: 32})
	mustTrain(t, (&models.UNetFile{Model: net, Batch: 2, Height: 8, Width: 8}).Write("init.bin"))
	header := make([]byte, 1024)
	copy(header, "\xec\xd8\x34\x01\x03\x00\x00\x00\x01\x00\x00\x00\x08\x00\x00\x00\x08") // 20240620, 3, 1, 8, 8
	mustTrain(t, os.WriteFile("images.bin", append(header, ops.Rand(3, 1, 8, 8).Bytes()...), 0o666))
	trainLog(t, "unet --model_weights init.bin --data_file images.bin --log_file log.txt --steps 2")
	trainLog(t, "unet --model_weights models/model_2.bin --data_file images.bin --log_file log.txt --steps 2")

	log, err := os.ReadFile("log.txt")
	mustTrain(t, err)
	if !regexp.MustCompile(`^(step    2/2 \| loss \d\.\d{6} \| mean loss \d\.\d{6} \| cur time \d+\.\d{4} s\n){2}$`).Match(log) {
		t.Errorf("the log is %q", log)
	}
	file, err := models.ReadUNetFile("models/model_2.bin")
	mustTrain(t, err)
	// Each of AdamW's first steps moves a weight by about the rate.
	moved := file.Model.ConvOut.Bias.Sub(net.ConvOut.Bias).Abs().Item()
	if file.Batch != 2 || len(file.M) != len(nn.Params(net)) || moved < 1e-4 || moved > 2.1e-4 {
		t.Errorf("the checkpoint has batch %d and %d moments, and its bias moved by %g", file.Batch, len(file.M), moved)
	}
	state, _, err := tensorio.ReadSafetensors("models/run2/model_2.safetensors")
	mustTrain(t, err)
	if steps := state["kiln.optimizer.conv_out.bias.step"].Item(); steps != 4 {
		t.Errorf("AdamW has made %v steps over both runs, want 4", steps)
	}
}

func TestTrainTakesTheFilesOfLLMC(t *testing.T) {
	t.Chdir(t.TempDir())
	mustTrain(t, models.NewGPT2(models.GPT2Config{Context: 8, Vocab: 7, Layers: 1, Width: 16}).WriteLLMC("init.bin", ops.BFloat16))
	tokens := make([]int, 2000)
	for i := range tokens {
		tokens[i] = i % 7
	}
	mustTrain(t, dataset.WriteTokenFile("tokens.bin", tokens))
	log := trainLog(t, "gpt2 --model_weights init.bin --data_file tokens.bin --val_file tokens.bin --length 8 --rate 0.02")
	if !strings.Contains(log, "step   62/62 | val loss 0.0") || !strings.Contains(log, "[1 2 3 4 5 6 0 1 ") {
		t.Errorf("one pass did not learn to count:\n%s", log)
	}
}

// signaller sends this process a signal at the first line of the log.
type signaller struct {
	signal syscall.Signal
	sent   bool
}

func (s *signaller) Write(line []byte) (int, error) {
	if s.sent {
		return len(line), nil
	}
	s.sent = true
	return len(line), syscall.Kill(os.Getpid(), s.signal)
}

func TestTrainSavesOnASignal(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Chdir(t.TempDir())
		err := trainWith(&signaller{signal: signal}, tinyUNetFlags+"--log_every 2")
		saved, _ := filepath.Glob("models/*.safetensors")
		if err == nil || len(saved) != 1 || !strings.HasSuffix(err.Error(), "--resume "+saved[0]) {
			t.Fatalf("after %v the error is %v and the checkpoints are %v", signal, err, saved)
		}
		_, err = models.LoadUNet(saved[0])
		mustTrain(t, err)
	}
}

func TestTrainRefuses(t *testing.T) {
	t.Chdir(t.TempDir())
	trainLog(t, tinyUNetFlags+"--steps 2")
	mustTrain(t, os.WriteFile("short.txt", []byte("hi"), 0o666))
	mustTrain(t, os.WriteFile("long.txt", bytes.Repeat([]byte("abc"), 200), 0o666))
	mustTrain(t, os.Symlink("long.txt", "link.txt"))
	const saved = "models/model_2.safetensors"
	mustTrain(t, os.Symlink(saved, "latest"))
	for args, want := range map[string]string{
		"unet --precision fp16":                         "fp32, tf32 or bf16",
		"unet --zero_snr":                               "--predict v",
		"unet --data_file absent":                       "absent",
		"unet --width 16 --model_weights " + saved:      "has Width 8, but",
		"unet --steps 1 --resume " + saved:              "past --steps 1",
		"unet --resume short.txt":                       "--resume needs",
		"gpt2 --model_weights " + saved:                 "of type UNet, not GPT2",
		tinyUNetFlags + "--batch -1":                    "batch size",
		tinyUNetFlags + "--export models":               "is a folder",
		"unet --resume " + saved + " --export " + saved: "would write over",
		"unet --steps 3 --resume " + saved + " --export models/model_3.safetensors": "name of a checkpoint",
		tinyUNetFlags + "--export ./" + saved:                                       "name of a checkpoint",
		tinyGPT2Flags + "--tokenizer chars --data_file long.txt --export link.txt":  "would write over",
		tinyGPT2Flags + "--tokenizer chars --val_file long.txt --log_file long.txt": "would write over",
		tinyUNetFlags + "--export latest":                                           "name of a checkpoint",
		tinyUNetFlags + "--new_data":                                                "needs --resume",
		tinyUNetFlags + "--out short.txt":                                           "short.txt",
		tinyUNetFlags + "--rate 1e30 --log_every 1":                                 "no longer finite",
		tinyGPT2Flags + "--data_file short.txt --tokenizer chars":                   "more tokens",
	} {
		if err := trainWith(io.Discard, args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("kiln train %s gives %v, want an error with %q", args, err, want)
		}
	}
}

// contents returns each file below the test's folder.
func contents(t *testing.T) map[string]string {
	files := map[string]string{}
	mustTrain(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return files
}

func TestTrainReplacesNoFileOfAnEarlierRun(t *testing.T) {
	t.Chdir(t.TempDir())
	mustTrain(t, os.WriteFile("other.txt", bytes.Repeat([]byte("xyz"), 200), 0o666))
	const flags = tinyGPT2Flags + "--tokenizer chars --steps 2 --save_every 1 --val_batches 1 "
	for _, run := range [][2]string{
		{flags, "models/gpt2_2"},
		{flags + "--data_file other.txt", "models/run2/gpt2_2"},
		{"gpt2 --resume models/gpt2_1.safetensors --rate 0.1", "models/run3/gpt2_2"},
		{"gpt2 --resume models/run2/gpt2_1.safetensors", "models/run4/gpt2_2"},
		{"gpt2 --resume models/gpt2_2.safetensors --steps 3", "models/gpt2_3"},
		{"gpt2 --resume models/gpt2_3.safetensors --rate 0.1 --export final.safetensors", "final"},
		{"autoencoder --width 4 --batch 2 --steps 1", "models/autoencoder_1"},
	} {
		before := contents(t)
		trainLog(t, run[0])
		after := contents(t)
		for path, content := range before {
			if after[path] != content {
				t.Errorf("kiln train %s changed %s", run[0], path)
			}
		}
		if path := run[1] + ".safetensors"; before[path] != "" || after[path] == "" {
			t.Errorf("kiln train %s did not make %s", run[0], path)
		}
	}
	earlier := contents(t)["final.safetensors"]
	trainLog(t, flags+"--export final.safetensors")
	if now := contents(t); now["final-2.safetensors"] != earlier || now["final.safetensors"] == earlier {
		t.Error("a second --export did not keep the first")
	}
}

func TestTrainExpandsATildeThatTheShellLeft(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("HOME", "home")
	const args = "autoencoder --width 4 --batch 2 --steps 1 --out=~/models --log_file=~/log.txt --export=~/final.safetensors"
	trainLog(t, args)
	trainLog(t, args)
	expect := []string{
		"home/final-2.safetensors", "home/final.safetensors", "home/log.txt",
		"home/models/autoencoder_1.safetensors", "home/models/run2/autoencoder_1.safetensors",
	}
	if saved := slices.Sorted(maps.Keys(contents(t))); !slices.Equal(saved, expect) {
		t.Errorf("the files are %v", saved)
	}
}

// writerFunc lets a test act while a run is under way.
type writerFunc func()

func (f writerFunc) Write(line []byte) (int, error) {
	f()
	return len(line), nil
}

func TestTwoRunsAtOnceSaveApart(t *testing.T) {
	t.Chdir(t.TempDir())
	const args = "autoencoder --width 4 --batch 2 --steps 1"
	mustTrain(t, trainWith(writerFunc(func() { trainLog(t, args) }), args))
	expect := []string{"models/autoencoder_1.safetensors", "models/run2/autoencoder_1.safetensors"}
	if saved := slices.Sorted(maps.Keys(contents(t))); !slices.Equal(saved, expect) {
		t.Errorf("the files are %v", saved)
	}
}

func TestTrainOnAFolderThatIsDamagedAndThenGrows(t *testing.T) {
	t.Chdir(t.TempDir())
	mustTrain(t, os.Mkdir("pictures", 0o777))
	for _, name := range []string{"a", "b", "c"} {
		mustTrain(t, tensorio.WriteImage("pictures/"+name+".png", ops.Rand(3, 16, 16)))
	}
	mustTrain(t, os.Truncate("pictures/b.png", 100))
	trainLog(t, "autoencoder --width 4 --data_file pictures --size 8 --batch 3 --steps 2")
	trainLog(t, "autoencoder --resume models/autoencoder_2.safetensors --steps 3 --weight_decay 0.5")
	mustTrain(t, tensorio.WriteImage("pictures/d.png", ops.Rand(3, 16, 16)))
	const resume = "autoencoder --resume models/autoencoder_3.safetensors --steps 4"
	if err := trainWith(io.Discard, resume); err == nil || !strings.Contains(err.Error(), "--new_data") {
		t.Errorf("resuming on other data gives %v", err)
	}
	trainLog(t, resume+" --new_data")
	_, metadata, err := tensorio.ReadSafetensors("models/autoencoder_4.safetensors")
	if mustTrain(t, err); !strings.Contains(metadata["kiln.training"], `"weight_decay":0.5`) {
		t.Errorf("the flag that was given again is lost: %s", metadata["kiln.training"])
	}
}
