package cuda

import (
	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/internal/intmath"
)

// Upload copies src to the device in the order of work. It waits only when
// earlier uploads fill the staging memory.
func (b *Backend) Upload(dst kernels.Addr, src []byte) {
	defer b.enter().leave()
	b.upload(dst, src)
}

// pokeArgs carries a small upload as a kernel's argument, which is quicker than
// a copy and can be part of a graph.
type pokeArgs struct {
	dst   kernels.Addr
	count int64
	bytes [1024]byte
}

func (b *Backend) upload(dst kernels.Addr, src []byte) {
	args := pokeArgs{dst: dst, count: int64(len(src))}
	if len(src) > len(args.bytes) {
		b.submit(&command{uploadTo: dst, data: src})
		return
	}
	copy(args.bytes[:], src)
	launch(b, kernel{"upload", "poke"}, grid{x: 1, threads: 256}, &args)
}

const slabBytes = 4 << 20

// staging is a ring of page-locked slabs that uploads pass through.
type staging struct {
	slabs         [16]slab
	current, used int
}

type slab struct {
	memory []byte
	// drained follows the last copy out of memory.
	drained driver.Event
}

func (s *staging) send(gpu *driver.Context, stream driver.Stream, dst kernels.Addr, src []byte) error {
	for len(src) > 0 {
		room, err := s.room(gpu, stream)
		if err != nil {
			return err
		}
		n := copy(room, src)
		if err := gpu.Upload(stream, uint64(dst), room[:n]); err != nil {
			return err
		}
		s.used += intmath.RoundUp(n, 256)
		dst, src = dst+kernels.Addr(n), src[n:]
	}
	return nil
}

// room returns staging memory that no copy is reading.
func (s *staging) room(gpu *driver.Context, stream driver.Stream) (_ []byte, err error) {
	if s.used == slabBytes {
		if err := gpu.Record(s.slabs[s.current].drained, stream); err != nil {
			return nil, err
		}
		s.current, s.used = (s.current+1)%len(s.slabs), 0
	}
	slab := &s.slabs[s.current]
	switch {
	case slab.memory == nil:
		if slab.drained, err = gpu.NewEvent(false); err == nil {
			slab.memory, _, err = gpu.AllocHost(slabBytes)
		}
	case s.used == 0:
		err = gpu.WaitEvent(slab.drained)
	}
	if err != nil {
		return nil, err
	}
	return slab.memory[s.used:], nil
}
