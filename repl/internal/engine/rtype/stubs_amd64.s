#include "textflag.h"
#include "stubs.h"

// A stub is entered with a call's arguments in registers, and touches only the
// closure register DX and the scratch register R12. Each takes 10 bytes.
#define STUB(i) MOVL $(i), DX; JMP dispatch<>(SB)

TEXT stubs<>(SB), NOSPLIT|NOFRAME, $0-0
	STUBS

TEXT dispatch<>(SB), NOSPLIT|NOFRAME, $0-0
	LEAQ ·targets(SB), R12
	MOVQ (R12)(DX*8), DX
	MOVQ (DX), R12
	JMP  R12

TEXT ·stub(SB), NOSPLIT, $0-16
	MOVQ  i+0(FP), AX
	DECQ  AX
	IMULQ $10, AX
	LEAQ  stubs<>(SB), BX
	ADDQ  BX, AX
	MOVQ  AX, ret+8(FP)
	RET
