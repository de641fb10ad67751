package ops

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"kiln/kernels"
	"kiln/kernels/cpu"
	"kiln/kernels/cuda"
	"kiln/ops/internal/pool"
)

// Both are set by openDevice, which every path to them has called.
var (
	backend kernels.Backend
	memory  *pool.Pool
)

var openDevice = sync.OnceValues(func() (string, error) {
	chosen, note, err := chooseBackend(os.Getenv("KILN_DEVICE"))
	if err != nil {
		return "", err
	}
	backend, memory = chosen, pool.New(chosen, os.Getenv("KILN_MEMORY") == "exact")
	if sharer, ok := chosen.(kernels.Sharer); ok {
		sharer.OnShortage(memory.Relieve)
	}
	if !onCPU() {
		sessionModes.precision.Store(uint32(TF32))
	}
	return chosen.Description() + note, nil
})

func onCPU() bool { return backend.Name() == "cpu" }

// chooseBackend returns with the back end a note on any fallback.
func chooseBackend(setting string) (kernels.Backend, string, error) {
	switch setting {
	case "cpu":
		return cpu.New(), "", nil
	case "":
		gpu, err := cuda.Open(0)
		switch {
		case err == nil:
			return gpu, "", nil
		case errors.Is(err, cuda.ErrNoDevice):
			return cpu.New(), ", as no NVIDIA GPU was found", nil
		}
		return cpu.New(), fmt.Sprintf(", as the GPU cannot be used: %v (see kiln doctor)", err), nil
	case "cuda":
		setting = "cuda:0"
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
	return backend.Name()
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
func DeviceLost() (err error) {
	if _, err := openDevice(); err != nil {
		return nil
	}
	defer func() {
		if failure, ok := recover().(*kernels.DeviceError); ok && failure.Lost {
			err = failure
		}
	}()
	backend.Sync()
	return nil
}
