package train_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/tensorio"
)

const printRuns = `
import sys
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
runs = EventMultiplexer().AddRunsFromDirectory(sys.argv[1]).Reload()
for run, tags in sorted(runs.Runs().items()):
    for tag in sorted(tags["scalars"]):
        exact = tag.endswith(("mean", "score"))
        print(run, tag, *(f"{e.step}:{e.value}" if exact else e.step for e in runs.Scalars(run, tag)))
    for tag in tags["images"]:
        print(run, tag, *((e.step, e.height, e.width, e.encoded_image_string[1:4]) for e in runs.Images(run, tag)))
`

func TestTensorBoardReadsTheEvents(t *testing.T) {
	folder, path := t.TempDir(), filepath.Join(t.TempDir(), "run.safetensors")
	first := counting(folder)
	first.Run(2)
	first.Record("score", 7)
	expect.OK(t, first.Save(path))
	first.Step()

	resumed := counting(folder)
	expect.OK(t, resumed.Load(path))
	snapshot := resumed.Snapshot()
	resumed.Run(2)
	resumed.Rewind(snapshot)
	resumed.Step()
	counting(folder).Step()

	own, err := tensorio.NewEventFile(filepath.Join(folder, "own"))
	expect.OK(t, err)
	expect.OK(t, own.Images("samples", 300, ops.Zeros(2, 3, 4, 5)))
	expect.OK(t, own.Flush())

	out, err := exec.Command("python3", "-c", printRuns, folder).Output()
	if err != nil {
		t.Fatalf("TensorBoard, which `make test` installs: %v", err)
	}
	for _, want := range []string{
		". train/loss 1 2 3 4", ". train/rate 1 2 3 4", ". train/mean 1:1.5 2:2.5 3:3.5 4:1.5", ". train/score 2:7.0",
		". validation/loss 2 4", ". validation/mean 2:3.0 4:3.0",
		"run2 train/mean 3:3.5", "run3 train/mean 1:1.5", "own samples (300, 4, 12, b'PNG')",
	} {
		if !strings.Contains(string(out), want+"\n") {
			t.Errorf("TensorBoard lacks %q in\n%s", want, out)
		}
	}
}
