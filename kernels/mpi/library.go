package mpi

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Setting is the environment variable that names the MPI library's file, or is "none" to do without.
const Setting = "KILN_MPI_LIBRARY"

// Advice says how to get an MPI.
const Advice = "Install MPICH or Open MPI (`conda install -c conda-forge mpich`, or `apt install mpich`) and put its mpiexec on the PATH, or set " + Setting + " to its libmpi."

// ErrNotFound is wrapped by the error of a machine that has no MPI.
var ErrNotFound = errors.New("no MPI library was found")

// The two families of MPI, whose libraries and launchers do not mix. Intel's and Cray's are of MPICH's.
var (
	mpichFiles   = []string{"libmpi.so.12", "libmpich.so.12"}
	openMPIFiles = []string{"libmpi.so.40"}
)

// A library is an open MPI, with its values for the constants that kiln uses.
type library struct {
	path    string
	handle  uintptr
	openMPI bool

	world, errorsReturn, inPlace uintptr
	byte, float32, int64         uintptr
	sum, max, min                uintptr
}

// Find returns the paths of an mpiexec and of a library, for a job that has yet to be launched.
func Find() (launcher, path string, err error) {
	lib, err := open(append(mpichFiles, openMPIFiles...))
	if err != nil {
		return "", "", err
	}
	if launcher, err = exec.LookPath("mpiexec"); err != nil {
		return "", "", fmt.Errorf("%w with an mpiexec on the PATH", ErrNotFound)
	}
	return launcher, lib.path, nil
}

// open loads the first library with one of the names.
func open(names []string) (lib *library, err error) {
	defer keepSignalHandlers()()
	err = ErrNotFound
	for _, path := range candidates(names) {
		handle, failure := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
		if failure == nil {
			return describe(path, handle), nil
		}
		if _, absent := os.Stat(path); absent == nil || path == os.Getenv(Setting) {
			err = fmt.Errorf("%w: %w", ErrNotFound, failure)
		}
	}
	return nil, err
}

// candidates lists what to give the loader, best first: the library must be the one that came with the launcher.
func candidates(names []string) (paths []string) {
	if path := os.Getenv(Setting); path == "none" {
		return nil
	} else if path != "" {
		return []string{path}
	}
	programs := ancestors()
	if launcher, err := exec.LookPath("mpiexec"); err == nil {
		launcher, _ = filepath.EvalSymlinks(launcher)
		programs = append(programs, launcher)
	}
	for _, program := range programs {
		for _, folder := range []string{"lib", "lib64", "lib/release"} {
			for _, name := range names {
				paths = append(paths, filepath.Join(filepath.Dir(filepath.Dir(program)), folder, name))
			}
		}
	}
	return append(paths, names...)
}

// ancestors returns the programs of MPI's launchers among the processes that started this one.
func ancestors() (programs []string) {
	for pid := os.Getppid(); pid > 1; {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		for _, name := range []string{"hydra_", "mpi", "prte", "orte"} {
			if strings.HasPrefix(filepath.Base(program), name) {
				programs = append(programs, program)
			}
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, parent, _ := strings.Cut(string(status), "\nPPid:")
		if _, err := fmt.Sscan(parent, &pid); err != nil {
			break
		}
	}
	return programs
}

// describe finds the constants, which in Open MPI are the addresses of symbols and in MPICH's family numbers.
func describe(path string, handle uintptr) *library {
	symbol := func(name string) uintptr {
		address, _ := purego.Dlsym(handle, "ompi_mpi_"+name)
		return address
	}
	if symbol("comm_world") != 0 {
		return &library{
			path: path, handle: handle, openMPI: true, world: symbol("comm_world"), errorsReturn: symbol("errors_return"), inPlace: 1,
			byte: symbol("byte"), float32: symbol("float"), int64: symbol("int64_t"), sum: symbol("op_sum"), max: symbol("op_max"), min: symbol("op_min"),
		}
	}
	return &library{
		path: path, handle: handle, world: 0x44000000, errorsReturn: 0x54000001, inPlace: ^uintptr(0),
		byte: 0x4c00010d, float32: 0x4c00040a, int64: 0x4c00083a, sum: 0x58000003, max: 0x58000001, min: 0x58000002,
	}
}

// call turns a function's status into an error. An argument written as uintptr(unsafe.Pointer(p)) stays valid through it.
//
//go:uintptrescapes
func (l *library) call(name string, args ...uintptr) error {
	function, err := purego.Dlsym(l.handle, name)
	if err != nil {
		return err
	}
	status, _, _ := purego.SyscallN(function, args...)
	if int32(status) == 0 {
		return nil
	}
	text, length := make([]byte, 1024), new(int32)
	if explain, err := purego.Dlsym(l.handle, "MPI_Error_string"); err == nil {
		purego.SyscallN(explain, status, uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(length)))
	}
	return fmt.Errorf("%s failed: %s", name, strings.Join(strings.Fields(string(text[:*length])), " "))
}

// keepSignalHandlers returns a function that puts back the handlers that Go relies on. Open MPI and UCX
// install their own, with which a nil pointer in a cell would end the process.
func keepSignalHandlers() (restore func()) {
	const maskBytes = 8
	handlers := map[syscall.Signal]*[4]uint64{}
	for _, signal := range []syscall.Signal{syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL, syscall.SIGABRT, syscall.SIGHUP} {
		handlers[signal] = new([4]uint64) // the kernel's struct sigaction
		_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(handlers[signal])), maskBytes, 0, 0)
	}
	return func() {
		for signal, handler := range handlers {
			_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(handler)), 0, maskBytes, 0, 0)
		}
	}
}
