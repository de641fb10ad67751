package ops

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"kiln/internal/ranks"
	"kiln/kernels"
	"kiln/kernels/cpu"
	"kiln/kernels/cuda"
	"kiln/ops/internal/queue"
)

// Both are set by openDevice, which every path to them has called. Ops call the backend,
// which records their calls and later makes them on the device.
var (
	device  kernels.Backend
	backend *queue.Queue
)

var openDevice = sync.OnceValues(func() (string, error) {
	chosen, note, err := chooseBackend(os.Getenv("KILN_DEVICE"))
	if err != nil {
		return "", err
	}
	device = chosen
	settings := gpuSettings
	if onCPU() {
		settings = cpuSettings
	} else {
		sessionModes.precision.Store(uint32(TF32))
	}
	settings.Exact = os.Getenv("KILN_MEMORY") == "exact"
	backend = queue.New(chosen, settings)
	switch fusion := os.Getenv("KILN_FUSION"); fusion {
	case "", "on", "off":
		backend.SetFusion(fusion != "off")
	default:
		return "", fmt.Errorf("KILN_FUSION is %q; it must be on or off", fusion)
	}
	return chosen.Description() + note, nil
})

var (
	gpuSettings = queue.Settings{
		BytesPerSecond: 3e12, FLOPS: 5e14, LeastSeconds: 0.0025, MostSeconds: 0.2,
		CollectAbove: 128 << 20, HeavyBytes: 128 << 20, LightCalls: 256, LaunchBound: 1 << 16, Replays: true,
	}
	cpuSettings = queue.Settings{
		BytesPerSecond: 2e10, FLOPS: 1e11, MostSeconds: 0.1,
		CollectAbove: 32 << 20, HeavyBytes: 1 << 20, LightCalls: 256, LaunchBound: 1 << 10,
	}
)

// SetFusion turns fusion on or off for the whole session. It is on unless KILN_FUSION is off.
// Without it every op is a kernel of its own, which is launched as the op is called.
func SetFusion(on bool) {
	needDevice("SetFusion")
	backend.SetFusion(on)
}

func onCPU() bool { return device.Name() == "cpu" }

// chooseBackend returns with the back end a note on any fallback.
func chooseBackend(setting string) (kernels.Backend, string, error) {
	switch setting {
	case "cpu":
		return cpu.New(), "", nil
	case "":
		gpu, err := cuda.Open(defaultGPU())
		switch {
		case err == nil:
			return gpu, "", nil
		case errors.Is(err, cuda.ErrNoDevice):
			return cpu.New(), ", as no NVIDIA GPU was found", nil
		}
		return cpu.New(), fmt.Sprintf(", as the GPU cannot be used: %v (see kiln doctor)", err), nil
	case "cuda":
		setting = fmt.Sprint("cuda:", defaultGPU())
	}
	number, isCUDA := strings.CutPrefix(setting, "cuda:")
	ordinal, err := strconv.Atoi(number)
	if !isCUDA || err != nil || ordinal < 0 {
		return nil, "", fmt.Errorf("KILN_DEVICE is %q; it must be cpu, cuda or cuda:N", setting)
	}
	gpu, err := cuda.Open(ordinal)
	if err != nil {
		return nil, "", fmt.Errorf("KILN_DEVICE asks for %s: %w", setting, err)
	}
	return gpu, "", nil
}

// defaultGPU is the first, or under a launcher such as torchrun that of the process's number on its machine.
func defaultGPU() int {
	if launch, _ := ranks.Launched(); launch.LocalRank > 0 {
		return launch.LocalRank % max(cuda.Count(), 1)
	}
	return 0
}

// OpenDevice opens the device that KILN_DEVICE names (cpu, cuda or cuda:N; unset,
// the GPU where there is one) and describes it. The first operation does this
// too, so call it only to open the device early or to handle the error.
func OpenDevice() (description string, err error) { return openDevice() }

func needDevice(op string) {
	if _, err := openDevice(); err != nil {
		panic(Errorf(op, "%v", err))
	}
}

// Device names the device that tensors live on: "cpu", or "cuda:N".
func Device() string {
	needDevice("Device")
	return device.Name()
}

// Synchronize waits until the device has done all that was asked of it. Like
// reading a value, it reports any bad index that the work met.
func Synchronize() {
	needDevice("Synchronize")
	backend.Sync()
	raiseLateFault()
}

// DeviceLost waits for the device, and returns the failure that has made it
// unusable for the rest of the process, if there was one.
func DeviceLost() error {
	if _, err := openDevice(); err != nil {
		return nil
	}
	if failure := kernels.Attempt(device.Sync); failure != nil && failure.Lost {
		return failure
	}
	return nil
}
