#include "textflag.h"
#include "stubs.h"

// A stub is entered with a call's arguments in registers, and touches only the
// closure register R26 and the scratch register R16. Each takes 8 bytes.
#define STUB(i) MOVD $(i), R26; JMP dispatch<>(SB)

TEXT stubs<>(SB), NOSPLIT|NOFRAME, $0-0
	STUBS

TEXT dispatch<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $·targets(SB), R16
	MOVD (R16)(R26<<3), R26
	MOVD (R26), R16
	JMP  (R16)

TEXT ·stub(SB), NOSPLIT, $0-16
	MOVD i+0(FP), R0
	SUB  $1, R0
	MOVD $stubs<>(SB), R1
	ADD  R0<<3, R1, R0
	MOVD R0, ret+8(FP)
	RET
