package simulator

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
)

// try runs a body in one block of 64 threads. It has %t, the thread's number, and %a, the address of its word
// in an array of 64 zeros. try returns the first and the last word, or why the kernel failed.
func try(body string, sharedBytes uint32) (outcome string) {
	defer func() {
		if r := recover(); r != nil {
			outcome = fmt.Sprint(r)
		}
	}()
	d := new(device)
	array := d.allocate(4 * 64)
	clear(array.data)
	k := parseModule(`.version 8.0 .target sm_80
		.extern .shared .align 16 .b8 room[];
		.entry test(.param .u64 array) {
			.reg .b32 %t, %r<3>; .reg .b64 %a; .reg .pred %p;
			ld.param.u64 %a, [array]; mov.u32 %t, %tid.x; mad.wide.u32 %a, %t, 4, %a;
			`+body+` }`).compile("test", &d.memory)
	argument = []uint64{array.start}
	pointers = []uintptr{addressOf(argument)}
	d.run(newLaunch(k, geometry{[3]uint32{1, 1, 1}, [3]uint32{64, 1, 1}, sharedBytes}, addressOf(pointers)))
	return fmt.Sprint(int32(binary.LittleEndian.Uint32(array.data)), int32(binary.LittleEndian.Uint32(array.data[4*63:])))
}

// These are on the heap, where addresses do not change.
var (
	argument []uint64
	pointers []uintptr
)

// The kernels' own tests show that correct code runs correctly. These show that mistakes are noticed.
func TestMistakesShow(t *testing.T) {
	const (
		exchange = `mad.lo.u32 %r0, %t, 4, room; st.shared.u32 [%r0], %t; BARRIER xor.b32 %r0, %r0, 252; ld.shared.u32 %r1, [%r0]; st.global.u32 [%a], %r1;`
		copying  = `mad.lo.u32 %r0, %t, 4, room; cp.async.ca.shared.global [%r0], [%a], 4; cp.async.commit_group; WAIT ld.shared.u32 %r1, [%r0]; st.global.u32 [%a], %r1;`
	)
	for _, c := range []struct {
		body   string
		shared uint32
		want   string
	}{
		{strings.Replace(exchange, "BARRIER", "bar.sync 0;", 1), 256, "63 0"},
		{strings.Replace(exchange, "BARRIER", "", 1), 256, "63 -1"},
		{strings.Replace(exchange, "BARRIER", "", 1), 252, "outside the 252 bytes"},
		{strings.Replace(copying, "WAIT", "cp.async.wait_group 0;", 1), 256, "0 0"},
		{strings.Replace(copying, "WAIT", "cp.async.wait_group 1;", 1), 256, "-1 -1"},
		{"st.global.u32 [%a+4], %t;", 0, "in no allocation"},
		{"st.global.u32 [%a+2], %t;", 0, "not an aligned address"},
		{"setp.eq.u32 %p, %t, 3; @%p bra skip; shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; skip: bar.sync 0;", 0, "wait for others of their warp"},
		{"ret;", 49 << 10, "is allowed 49152"},
		{"griddepcontrol.wait;", 0, "does not know the instruction"},
	} {
		if got := try(c.body, c.shared); !strings.Contains(got, c.want) {
			t.Errorf("%s\ngot %s, want %s", c.body, got, c.want)
		}
	}
}
