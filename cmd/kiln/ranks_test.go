package main

import (
	"bufio"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"kiln/ops/models"
)

// onRanks returns the command that runs kiln on so many ranks of MPI.
func onRanks(t *testing.T, size int, args ...string) *exec.Cmd {
	cmd := command(t, "mpiexec", append([]string{"-n", strconv.Itoa(size), kiln}, args...)...)
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	return cmd
}

var loggedLoss = regexp.MustCompile(`step +(\d+)/\d+ \| ((?:val )?loss) (\S+)`)

// expectLosses checks that got has count losses, and that each is in want too.
func expectLosses(t *testing.T, got, want string, count int) {
	t.Helper()
	wanted, found := map[string]float64{}, loggedLoss.FindAllStringSubmatch(got, -1)
	for _, line := range loggedLoss.FindAllStringSubmatch(want, -1) {
		wanted[line[1]+line[2]], _ = strconv.ParseFloat(line[3], 64)
	}
	for _, line := range found {
		if loss, _ := strconv.ParseFloat(line[3], 64); len(found) != count || math.Abs(loss-wanted[line[1]+line[2]]) > 2e-5 {
			t.Fatalf("the log is\n%s\nand that of one process\n%s", got, want)
		}
	}
	if len(found) == 0 {
		t.Fatalf("the log is %q", got)
	}
}

func TestRanksTrainAsOneProcessAndResumeOnAnotherNumber(t *testing.T) {
	t.Chdir(t.TempDir())
	train := strings.Fields("train " + tinyGPT2Flags + "--tokenizer chars --batch 5 --steps 8 --rate 0.01 --clip 1 --log_every 1 " +
		"--val_every 4 --val_batches 2 --sample_every 0 --save_every 4 --distributed")
	alone := invoke(t, train...).expect(0, "on cpu").stdout
	expectLosses(t, finish(t, onRanks(t, 1, train...)).expect(0).stdout, alone, 10)
	expectLosses(t, finish(t, onRanks(t, 2, append(train, "--out", "two", "--shard_optimizer")...)).expect(0, "on 2 ranks").stdout, alone, 10)
	resume := strings.Fields("train gpt2 --resume two/gpt2_4.safetensors --distributed")
	expectLosses(t, finish(t, onRanks(t, 3, resume...)).expect(0, "on 3 ranks", "saved two/run2/gpt2_8").stdout, alone, 5)
}

// rankProcesses returns the processes below pid that run kiln.
func rankProcesses(pid int) (found []int) {
	lists, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			number, _ := strconv.Atoi(child)
			if program, _ := os.Readlink("/proc/" + child + "/exe"); program == kiln {
				found = append(found, number)
			}
			found = append(found, rankProcesses(number)...)
		}
	}
	return found
}

func TestASignalToOneRank(t *testing.T) {
	for signal, saveEvery := range map[syscall.Signal]string{syscall.SIGTERM: "0", syscall.SIGKILL: "2"} {
		t.Chdir(t.TempDir())
		job := onRanks(t, 2, strings.Fields("train autoencoder --width 4 --batch 2 --log_every 5 --distributed --save_every "+saveEvery)...)
		var said strings.Builder
		job.Stderr = &said
		stdout, err := job.StdoutPipe()
		mustTrain(t, err)
		mustTrain(t, job.Start())
		lines := bufio.NewScanner(stdout)
		lines.Scan()
		ranks := rankProcesses(job.Process.Pid)
		if len(ranks) != 2 {
			t.Fatalf("the ranks are %v: %s", ranks, lines.Text())
		}
		mustTrain(t, syscall.Kill(max(ranks[0], ranks[1]), signal))
		time.Sleep(time.Millisecond)
		_ = syscall.Kill(max(ranks[0], ranks[1]), signal) // as when both Slurm and the launcher send it
		for lines.Scan() {
		}
		saved, _ := filepath.Glob("models/*.safetensors")
		if err := job.Wait(); err == nil || len(saved) == 0 || signal == syscall.SIGTERM && !strings.Contains(said.String(), "--resume "+saved[0]) {
			t.Fatalf("after %v the job ended with %v and saved %v:\n%s", signal, err, saved, &said)
		}
		if signal == syscall.SIGTERM && strings.Count(said.String(), "saved") != 1 {
			t.Errorf("it did not save once:\n%s", &said)
		}
		for _, path := range saved {
			_, err := models.LoadAutoencoder(path)
			mustTrain(t, err)
		}
	}
}

func TestScriptsOnRanks(t *testing.T) {
	const sum = "total := dist.AllReduce(ops.Scalar(float64(dist.Rank() + 1))).Item()\n"
	onTwo := func(cells ...string) *exec.Cmd { return onRanks(t, 2, "run", script(t, cells...)) }
	finish(t, onTwo(sum+`fmt.Println("alone", total)`)).expect(0).prints("alone 1\nalone 1\n")
	finish(t, onTwo("dist.Init()", sum+"var p *int\nfunc() { defer func() { recover() }(); *p = 1 }()",
		"if dist.Rank() == 1 { os.Exit(0) }", "time.Sleep(2500 * time.Millisecond)\nfmt.Println(total)")).expect(0).prints("3\n")
	finish(t, onTwo("dist.Init()", `if dist.Rank() == 1 { panic("no luck") }`+"\n"+sum)).expect(1, "dist.AllReduce: rank 1 failed: no luck")

	stuck := onTwo("dist.Init()", "if dist.Rank() == 1 { time.Sleep(time.Hour) }\n"+sum)
	stuck.Env = append(stuck.Env, "KILN_RANK_TIMEOUT=5s")
	if r := finish(t, stuck); r.status == 0 || !strings.Contains(r.stderr, "did not answer within 5s") {
		t.Errorf("beside a stuck rank the status is %d:\n%s", r.status, r.stderr)
	}
}

func TestWithoutMPIThereIsAdvice(t *testing.T) {
	t.Setenv("KILN_MPI_LIBRARY", "none")
	invoke(t, "doctor").expect(0, "missing  MPI", "conda install")
	pipe(t, "%ranks 2\n").expect(1, "conda install")
	finish(t, onRanks(t, 2, "run", script(t, "dist.Init()"))).expect(1, "conda install")
	finish(t, onRanks(t, 2, "train", "autoencoder", "--distributed")).expect(1, "conda install")
}
