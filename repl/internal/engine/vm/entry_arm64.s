#include "textflag.h"
#include "funcdata.h"

// Both entries are called as Go closures are, with the arguments in registers and the func value in R26.

#define REGISTERS(INT, FLOAT) \
	INT(R0, 24); INT(R1, 32); INT(R2, 40); INT(R3, 48); INT(R4, 56); INT(R5, 64); INT(R6, 72); INT(R7, 80); INT(R8, 88); \
	FLOAT(F0, 96); FLOAT(F1, 104); FLOAT(F2, 112); FLOAT(F3, 120); FLOAT(F4, 128); FLOAT(F5, 136); FLOAT(F6, 144); FLOAT(F7, 152)

#define SAVE(register, offset) MOVD register, offset(RSP)
#define LOAD(register, offset) MOVD offset(RSP), register
#define SAVE_FLOAT(register, offset) FMOVD register, offset(RSP)
#define LOAD_FLOAT(register, offset) FMOVD offset(RSP), register

// After the link register, the frame has enter's two arguments and then an abi.Registers.
TEXT ·registerEntry(SB), NOSPLIT, $152-0
	NO_LOCAL_POINTERS
	REGISTERS(SAVE, SAVE_FLOAT)
	MOVD R26, 8(RSP)
	ADD  $24, RSP, R16
	MOVD R16, 16(RSP)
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
