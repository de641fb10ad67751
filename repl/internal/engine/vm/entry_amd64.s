#include "textflag.h"
#include "funcdata.h"

// Both entries are called as Go closures are, with the arguments in registers and the func value in DX.

#define REGISTERS(INT, FLOAT) \
	INT(AX, 32); INT(BX, 40); INT(CX, 48); INT(DI, 56); INT(SI, 64); INT(R8, 72); INT(R9, 80); INT(R10, 88); INT(R11, 96); \
	FLOAT(X0, 104); FLOAT(X1, 112); FLOAT(X2, 120); FLOAT(X3, 128); FLOAT(X4, 136); FLOAT(X5, 144); FLOAT(X6, 152); FLOAT(X7, 160)

#define SAVE(register, offset) MOVQ register, offset(SP)
#define LOAD(register, offset) MOVQ offset(SP), register

// The frame has enter's four arguments, and then an abi.Registers.
TEXT ·registerEntry(SB), NOSPLIT, $168-0
	NO_LOCAL_POINTERS
	REGISTERS(SAVE, SAVE)
	MOVQ DX, 0(SP)
	LEAQ 32(SP), R12
	MOVQ R12, 8(SP)
	MOVQ R14, 16(SP) // the goroutine
	MOVQ 8(R14), R12 // the top of its stack
	SUBQ SP, R12
	MOVQ R12, 24(SP)
	CALL ·enter(SB)
	REGISTERS(LOAD, LOAD)
	RET

TEXT ·reflectingEntry(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ 16(DX), DX
	MOVQ (DX), R12
	JMP  R12

TEXT ·entries(SB), NOSPLIT, $0-16
	LEAQ ·registerEntry(SB), AX
	MOVQ AX, register+0(FP)
	LEAQ ·reflectingEntry(SB), AX
	MOVQ AX, reflecting+8(FP)
	RET
