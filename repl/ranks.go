package repl

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"kiln/internal/ranks"
	"kiln/kernels/cuda"
	"kiln/kernels/mpi"
	"kiln/ops"
	"kiln/repl/internal/cell"
	"kiln/repl/wire"
)

const mostRanks = 64

// startedByRanksMagic reports whether this worker is one of several that %ranks started.
func startedByRanksMagic() bool { return os.Getenv(wire.RankVariable) != "" }

// ranks checks a request for other ranks or their output, which the supervisor then carries out.
func (r run) ranks(part cell.Part) ([]any, error) {
	words := strings.Fields(part.Text())
	launch, _ := ranks.Launched()
	switch {
	case len(words) == 0:
		r.printf("The session has %s.\n", countRanks(ranks.Size()))
		return nil, nil
	case !r.ranksLine:
		return nil, usageErrorf("%%ranks must be the first line of a cell")
	case launch.Size > 1 && !startedByRanksMagic():
		return nil, usageErrorf("%s has already started this job's ranks: call dist.Init() to join them", launch.Launcher)
	case words[0] == "show" && len(words) > 1:
		return nil, r.showRanks(words[1:])
	}
	count, err := strconv.Atoi(words[0])
	forced := slices.Equal(words[1:], []string{"-f"})
	switch {
	case err != nil || len(words) > 1 && !forced:
		return nil, misuse(part)
	case count < 1 || count > mostRanks:
		return nil, usageErrorf("%%ranks needs a number from 1 to %d, got %d", mostRanks, count)
	case count == ranks.Size() && !forced:
		return nil, nil
	}
	if held := r.engine.Load().Scope().Objects(); len(held) > 0 && !forced {
		return nil, usageErrorf("%%ranks %d starts the session afresh, and would lose %s and all else that cells have declared: "+
			"keep them with %%save, and then write %%ranks %[1]d -f and %%restore", count, held[0].Name())
	}
	request := &wire.Ranks{Count: count, Env: os.Environ()}
	if request.Dir, err = os.Getwd(); err == nil && count > 1 {
		request.Launcher, err = findLauncher()
	}
	if err == nil {
		r.outcome.Ranks = request
	}
	return nil, err
}

func countRanks(n int) string {
	if n == 1 {
		return "one rank"
	}
	return fmt.Sprint(n, " ranks")
}

func (r run) showRanks(words []string) error {
	request := &wire.Ranks{}
	for rank := range ranks.Size() {
		if slices.Contains(words, "all") || slices.Contains(words, strconv.Itoa(rank)) {
			request.Shown = append(request.Shown, rank)
		}
	}
	if len(request.Shown) < len(words) {
		return usageErrorf("%%ranks show takes all, or numbers from 0 to %d", ranks.Size()-1)
	}
	r.outcome.Ranks = request
	return nil
}

// findLauncher returns the mpiexec that starts ranks on the CPU, or "" for ranks on GPUs, which need none.
func findLauncher() (string, error) {
	if _, err := ops.OpenDevice(); err != nil {
		return "", err
	}
	if ops.Device() != "cpu" {
		return "", cuda.FindNCCL()
	}
	launcher, _, err := mpi.Find()
	if err != nil {
		return "", errors.New("ranks on the CPU need MPI, but " + err.Error() + ". " + mpi.Advice)
	}
	return launcher, nil
}

// onRankZero calls f on that rank alone, while the others wait. If it fails, so do they when its cell ends.
func onRankZero(what string, f func() error) error {
	g := ranks.Joined()
	if _, err := g.Meet(what, nil); err != nil {
		return err
	}
	if g.Rank == 0 {
		if err := f(); err != nil {
			return err
		}
	}
	_, err := g.Meet("the end of "+what, nil)
	return err
}

// onAnyRank waits for every rank to come to what, and reports whether a condition holds on any of them.
func onAnyRank(what string, holds bool) (bool, error) {
	g := ranks.Joined()
	if g == nil {
		return holds, nil
	}
	all, err := g.Meet(what, strconv.AppendBool(nil, holds))
	return slices.ContainsFunc(all, func(answer []byte) bool { return string(answer) == "true" }), err
}

// commandEnvironment removes from a command's environment what would make it a rank of this session's job.
func commandEnvironment(environment []string) []string {
	if !startedByRanksMagic() {
		return environment
	}
	return slices.DeleteFunc(environment, func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return name == wire.RankVariable || ranks.IsJobVariable(name)
	})
}

// endOnAllRanks waits until the cell has ended on every rank. If it failed on any, it fails on all.
func endOnAllRanks(outcome *wire.Outcome) {
	g := ranks.Joined()
	if g == nil {
		return
	}
	failure := ""
	if outcome.Error != nil && (!outcome.Exited || outcome.Status != 0) {
		failure = outcome.Error.Message
	}
	blameless, err := g.End(ranks.EndOfCell, failure)
	if outcome.Blameless = blameless; err != nil && failure == "" {
		outcome.Error, outcome.Exited = report(err), false
	}
	if err := g.Err(); err != nil && outcome.Fatal == "" && startedByRanksMagic() {
		outcome.Fatal = err.Error()
	}
}
