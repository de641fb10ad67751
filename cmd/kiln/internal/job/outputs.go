package job

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"kiln/internal/atomicfile"
	"kiln/ops/nn"
)

// savedName matches the files that a run saves, with their stem, and their step if they have one.
var savedName = regexp.MustCompile(`^(.+?)_(?:(\d+)(?:_more)?\.(?:safetensors|bin|png)|tokenizer\.bin)$`)

// runFolder matches the folders that later runs get.
var runFolder = regexp.MustCompile(`^run\d+$`)

// claimFolder sets Out to a folder in which the run replaces nothing, and keeps other runs out of it until release is called.
func (r *runner) claimFolder() (release func(), err error) {
	asked, parent := r.Out, r.Out
	if runFolder.MatchString(filepath.Base(asked)) && !r.given("out") {
		parent = filepath.Dir(asked)
	}
	for n := 2; ; n++ {
		if err := requireWritable(r.Out); err != nil {
			return nil, err
		}
		folder, err := os.Open(r.Out)
		if err != nil {
			return nil, err
		}
		// A run that has not saved yet shows only by its lock. Some network file systems have no locks.
		busy := errors.Is(syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
		names, err := folder.Readdirnames(0)
		if err == nil && !busy && r.canSaveBeside(names) {
			if r.Out != asked {
				fmt.Fprintf(os.Stderr, "%s has the checkpoints of another run, or of later steps, so this one saves in the new folder %s\n", asked, r.Out)
			}
			return func() { folder.Close() }, nil
		}
		if folder.Close(); err != nil {
			return nil, err
		}
		r.Out = filepath.Join(parent, fmt.Sprint("run", n))
	}
}

// canSaveBeside reports whether the run can save in Out, whose files are names. It can if they hold no
// run of this model, or if the latest checkpoint among them is the one that is being resumed.
func (r *runner) canSaveBeside(names []string) bool {
	resumedHere := sameFile(r.Resume, filepath.Join(r.Out, filepath.Base(r.Resume)))
	for _, name := range names {
		if parts := savedName.FindStringSubmatch(name); parts != nil && parts[1] == r.stem {
			if step, _ := strconv.Atoi(parts[2]); !resumedHere || step > r.saved && r.Steps > r.saved {
				return false
			}
		}
	}
	return true
}

// requireWritable finds a folder that cannot be written before hours of training do.
func requireWritable(folder string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	probe, err := os.CreateTemp(folder, ".kiln")
	if err != nil {
		return fmt.Errorf("cannot save in %s: %w", folder, errors.Unwrap(err))
	}
	probe.Close()
	return os.Remove(probe.Name())
}

// checkOutputs refuses an export or a log that would land on what the run reads or saves.
func (r *runner) checkOutputs() error {
	inputs := append([]string{r.Weights, r.Resume, r.Data}, r.inputs...)
	for flag, output := range map[string]string{"--export": r.Export, "--log_file": r.Log} {
		for _, input := range inputs {
			if sameFile(output, input) || flag == "--export" && liesIn(output, input) {
				return fmt.Errorf("%s would write over %s, which the run reads; give it another name", flag, output)
			}
		}
		target, _ := filepath.EvalSymlinks(output)
		if parts := savedName.FindStringSubmatch(filepath.Base(cmp.Or(target, output))); parts != nil && parts[1] == r.stem && (exists(output) || under(output, r.Out)) {
			return fmt.Errorf("%s %s has the name of a checkpoint; give it another", flag, output)
		}
	}
	if r.Export == "" {
		return nil
	}
	if info, err := os.Stat(r.Export); err == nil && info.IsDir() {
		return fmt.Errorf("--export needs the name of a file, and %s is a folder", r.Export)
	}
	if r.Log != "" && (sameFile(r.Export, r.Log) || filepath.Clean(r.Export) == filepath.Clean(r.Log)) {
		return fmt.Errorf("--export would write over the --log_file %s; give it another name", r.Log)
	}
	return requireWritable(filepath.Dir(r.Export))
}

// export writes the final weights. An existing file of that name is first kept under a new name.
func (r *runner) export() (err error) {
	if exists(r.Export) {
		kept, err := atomicfile.KeepCopy(r.Export)
		if err != nil {
			return fmt.Errorf("keeping the earlier %s: %w", r.Export, err)
		}
		fmt.Fprintf(os.Stderr, "the earlier %s is kept as %s\n", r.Export, kept)
	}
	r.averaged(func() { err = nn.SaveBFloat16(r.Export, r.config.Model) })
	return err
}

func exists(path string) bool { return sameFile(path, path) }

func sameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// liesIn reports whether path is an existing file in folder or below it.
func liesIn(path, folder string) bool {
	target, _ := filepath.EvalSymlinks(path)
	root, _ := filepath.EvalSymlinks(folder)
	return folder != "" && exists(path) && (under(path, folder) || root != "" && under(target, root))
}

// under reports whether path would be in folder or below it, by their names.
func under(path, folder string) bool {
	path, _ = filepath.Abs(path)
	folder, _ = filepath.Abs(folder)
	return strings.HasPrefix(path, folder+string(filepath.Separator))
}
