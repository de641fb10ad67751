package cuda

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"kiln/kernels/cuda/internal/archive"
	"kiln/kernels/cuda/internal/driver"
)

//go:embed compiled/*.zip
var compiled embed.FS

// memberFor returns the form of our kernels that a GPU gets.
func memberFor(gpu driver.Properties) string {
	if gpu.Portable {
		return archive.PTX
	}
	return archive.MemberFor(gpu.Capability)
}

// explainWait tells the user, once, why a first run is slow.
var explainWait = sync.OnceFunc(func() {
	fmt.Fprintln(os.Stderr, "kiln: the NVIDIA driver is compiling kernels for this GPU. That takes up to a minute in all, and later runs reuse them.")
})

// loadModule loads the kernels of src/source.cu.
func (b *Backend) loadModule(source string) (driver.Module, error) {
	members, err := archive.Open(compiled, "compiled/"+source+".zip")
	if err != nil {
		return 0, err
	}
	member := memberFor(b.gpu.Properties)
	image, err := fs.ReadFile(members, member)
	if err != nil {
		return 0, err
	}
	if member == archive.PTX {
		defer time.AfterFunc(2*time.Second, explainWait).Stop()
	}
	return b.loadImage(image)
}

// loadImage loads machine code, or PTX even if its compiler is newer than the driver.
func (b *Backend) loadImage(image []byte) (driver.Module, error) {
	module, err := b.gpu.Load(image)
	if errors.Is(err, driver.UnsupportedPTX) {
		return b.gpu.Load(archive.Backdated(image))
	}
	return module, err
}
