package cuda

import (
	"errors"
	"fmt"
	"strings"

	"kiln/kernels/cuda/internal/archive"
	"kiln/kernels/cuda/internal/cublaslt"
	"kiln/kernels/cuda/internal/cudnn"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/cuda/internal/library"
	"kiln/kernels/cuda/internal/nccl"
	"kiln/kernels/cuda/internal/nvrtc"
)

// A Finding is one line of a report on the machine. Advice is set unless it is OK.
type Finding struct {
	Subject, Detail, Advice string
	OK                      bool
}

// Diagnose reports on a GPU, its driver and the optional libraries. It opens
// each of them, which can take a second.
func Diagnose(ordinal int) []Finding {
	gpu, err := driver.Open(ordinal)
	if errors.Is(err, ErrNoDevice) {
		return []Finding{{Subject: "GPU", Detail: err.Error(), Advice: "kiln runs on the CPU. If this machine has an NVIDIA GPU, " +
			"install its driver and check CUDA_VISIBLE_DEVICES; a container must be started with --gpus all."}}
	} else if err != nil {
		return []Finding{{Subject: "GPU", Detail: err.Error(), Advice: "See whether nvidia-smi works. After an update of the driver, restart the machine."}}
	}
	findings := assess(gpu.Properties)
	if !findings[0].OK || !findings[1].OK {
		return findings
	}
	b, err := Open(ordinal)
	if err != nil {
		findings[0] = Finding{Subject: "GPU", Detail: gpu.Name + ": " + err.Error(), Advice: "See in nvidia-smi whether another process holds the GPU or its memory."}
		return findings
	}
	defer b.enter().leave()
	for _, kind := range []library.Kind{library.CuBLASLt, library.CuDNN, library.NVRTC, library.NCCL} {
		findings = append(findings, b.findLibrary(kind))
	}
	return findings
}

// The first GPUs with bfloat16 and tf32, and the first driver that loads our kernels.
const oldestCapability, oldestDriver = 80, 12000

// assess judges a GPU, and then its driver.
func assess(p driver.Properties) []Finding {
	gpu := Finding{Subject: "GPU", Detail: fmt.Sprintf("%s, %.0f GiB, sm_%d", p.Name, float64(p.Memory)/(1<<30), p.Capability)}
	if gpu.OK = p.Capability >= oldestCapability; !gpu.OK {
		gpu.Advice = "kiln needs a GPU of sm_80 or later: an A100, an RTX 30 or newer."
	} else if memberFor(p) == archive.PTX {
		gpu.Detail += "; the driver compiles kiln's kernels for it on first use"
	}
	software := Finding{Subject: "Driver", Detail: fmt.Sprintf("CUDA %s, through %s", versionText(p.Version), driver.Binding)}
	if software.OK = p.Version >= oldestDriver; !software.OK {
		software.Advice = fmt.Sprintf("kiln needs CUDA %s: install NVIDIA driver 525 or later.", versionText(oldestDriver))
	}
	return []Finding{gpu, software}
}

// supported returns why kiln cannot use a GPU, or nil.
func supported(p driver.Properties) error {
	for _, f := range assess(p) {
		if !f.OK {
			return fmt.Errorf("the %s is too old (%s). %s", strings.Replace(f.Subject, "Driver", "driver", 1), f.Detail, f.Advice)
		}
	}
	return nil
}

func versionText(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }

var withoutLibrary = map[library.Kind]string{
	library.CuBLASLt: "Matrix products use kiln's own kernels, which are slower.",
	library.CuDNN:    "Convolutions and attention use kiln's own kernels, some of which are slower.",
	library.NVRTC:    "%%cuda cells cannot be compiled.",
	library.NCCL:     "Training cannot use several GPUs.",
}

// fallbackNote names the libraries that kiln's own kernels will stand in for. It opens none of them.
func fallbackNote(driverVersion int) string {
	var missing []string
	for _, kind := range []library.Kind{library.CuBLASLt, library.CuDNN} {
		if !library.Installed(kind, driverVersion) {
			missing = append(missing, string(kind))
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return ", with kiln's own kernels in place of " + strings.Join(missing, " and ") + " (see kiln doctor)"
}

// findLibrary also starts the library, which fails if it was built for a newer driver.
// NVRTC must compile a kernel that the driver then loads.
func (b *Backend) findLibrary(kind library.Kind) Finding {
	driverVersion := b.gpu.Version
	lib, err := library.Open(kind, driverVersion)
	switch {
	case err != nil:
	case kind == library.CuBLASLt:
		_, err = cublaslt.Open(driverVersion)
	case kind == library.CuDNN:
		_, err = cudnn.Open(driverVersion)
	case kind == library.NCCL:
		_, err = nccl.Open(driverVersion)
	default:
		var program *nvrtc.Program
		if program, err = b.compileSource("doctor", "__global__ void nothing() {}"); err == nil {
			_, err = b.loadImage(program.Image)
		}
	}
	if err == nil {
		return Finding{Subject: string(kind), Detail: lib.Path, OK: true}
	}
	remedy := installAdvice(kind)
	if errors.Is(err, library.ErrTurnedOff) {
		remedy = "Unset " + library.Setting + " to use it."
	}
	return Finding{Subject: string(kind), Detail: err.Error(), Advice: withoutLibrary[kind] + " " + remedy}
}

// installAdvice names the CUDA 12 packages, which run on every driver that kiln does.
func installAdvice(kind library.Kind) string {
	packages := map[library.Kind]string{
		library.CuBLASLt: "nvidia-cublas-cu12",
		library.CuDNN:    "nvidia-cudnn-cu12 nvidia-cuda-nvrtc-cu12",
		library.NVRTC:    "nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12",
		library.NCCL:     "nvidia-nccl-cu12",
	}
	return fmt.Sprintf("Run `pip install %s`, start kiln in an environment that has PyTorch, or set CUDA_HOME.", packages[kind])
}

// FindNCCL returns an error, with advice, unless the library that [Backend.Connect] needs is there.
func FindNCCL() error {
	gpu, err := driver.Open(0)
	if err == nil {
		_, err = openNCCL(gpu.Version)
	}
	return err
}

func openNCCL(driverVersion int) (*nccl.Library, error) {
	lib, err := nccl.Open(driverVersion)
	if err != nil {
		return nil, fmt.Errorf("several GPUs need NCCL: %w. %s", err, installAdvice(library.NCCL))
	}
	return lib, nil
}
