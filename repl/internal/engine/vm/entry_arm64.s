#include "textflag.h"
#include "funcdata.h"

// Both entries are called as Go closures are, with the arguments in registers and the func value in R26.

#define REGISTERS(INT, FLOAT) \
	INT(R0, 40); INT(R1, 48); INT(R2, 56); INT(R3, 64); INT(R4, 72); INT(R5, 80); INT(R6, 88); INT(R7, 96); INT(R8, 104); \
	FLOAT(F0, 112); FLOAT(F1, 120); FLOAT(F2, 128); FLOAT(F3, 136); FLOAT(F4, 144); FLOAT(F5, 152); FLOAT(F6, 160); FLOAT(F7, 168)

#define SAVE(register, offset) MOVD register, offset(RSP)
#define LOAD(register, offset) MOVD offset(RSP), register
#define SAVE_FLOAT(register, offset) FMOVD register, offset(RSP)
#define LOAD_FLOAT(register, offset) FMOVD offset(RSP), register

// After the link register, the frame has enter's four arguments and then an abi.Registers.
TEXT ·registerEntry(SB), NOSPLIT, $168-0
	NO_LOCAL_POINTERS
	REGISTERS(SAVE, SAVE_FLOAT)
	MOVD R26, 8(RSP)
	ADD  $40, RSP, R16
	MOVD R16, 16(RSP)
	MOVD g, 24(RSP)
	MOVD 8(g), R17 // the top of the stack
	SUB  R16, R17
	MOVD R17, 32(RSP)
	CALL ·enter(SB)
	REGISTERS(LOAD, LOAD_FLOAT)
	RET

TEXT ·reflectingEntry(SB), NOSPLIT|NOFRAME, $0-0
	MOVD 16(R26), R26
	MOVD (R26), R16
	JMP  (R16)

TEXT ·entries(SB), NOSPLIT, $0-16
	MOVD $·registerEntry(SB), R0
	MOVD R0, register+0(FP)
	MOVD $·reflectingEntry(SB), R0
	MOVD R0, reflecting+8(FP)
	RET
