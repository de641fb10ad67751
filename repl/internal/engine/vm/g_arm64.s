#include "textflag.h"

TEXT ·goroutine(SB), NOSPLIT, $0-8
	MOVD g, ret+0(FP)
	RET

TEXT ·stackInUse(SB), NOSPLIT, $0-8
	MOVD 8(g), R0 // the top of the stack
	MOVD RSP, R1
	SUB  R1, R0
	MOVD R0, ret+0(FP)
	RET
