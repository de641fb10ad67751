#include "textflag.h"
#include "funcdata.h"

// Both entries are called as Go closures are, with the arguments in registers and the func value in DX.

#define REGISTERS(INT, FLOAT) \
	INT(AX, 16); INT(BX, 24); INT(CX, 32); INT(DI, 40); INT(SI, 48); INT(R8, 56); INT(R9, 64); INT(R10, 72); INT(R11, 80); \
	FLOAT(X0, 88); FLOAT(X1, 96); FLOAT(X2, 104); FLOAT(X3, 112); FLOAT(X4, 120); FLOAT(X5, 128); FLOAT(X6, 136); FLOAT(X7, 144)

#define SAVE(register, offset) MOVQ register, offset(SP)
#define LOAD(register, offset) MOVQ offset(SP), register

// The frame has enter's two arguments, and then an abi.Registers.
TEXT ·registerEntry(SB), NOSPLIT, $152-0
	NO_LOCAL_POINTERS
	REGISTERS(SAVE, SAVE)
	MOVQ DX, 0(SP)
	LEAQ 16(SP), R12
	MOVQ R12, 8(SP)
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
