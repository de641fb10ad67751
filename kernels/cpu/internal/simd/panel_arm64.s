#include "go_asm.h"
#include "textflag.h"

// R0 is the tile, R1 to R6 walk the rows of A, and R7 those of B. V0 to V23 hold
// the sums, V24 to V27 a row of B, and V28 to V31 values of A.

#define ZERO(a) VEOR a.B16, a.B16, a.B16
#define ZERO4(a, b, c, d) ZERO(a); ZERO(b); ZERO(c); ZERO(d)

// MATRIX loads a Mat's address, and its stride in bytes.
#define MATRIX(field, address, stride) \
	MOVD (field+Mat_Ptr)(R0), address;   \
	MOVD (field+Mat_Stride)(R0), stride; \
	LSL  $2, stride

// BEGIN leaves A's step in R9, the next tap at R10, and their count in R11.
#define BEGIN \
	MATRIX(tileNEON_b, R7, R8);   \
	MOVD tileNEON_step(R0), R9;   \
	LSL  $2, R9;                  \
	MOVD tileNEON_taps(R0), R10;  \
	MOVD (tileNEON_taps+8)(R0), R11

// NEXT_TAP points the rows of A at a tap, and leaves the depth in R12.
#define NEXT_TAP \
	MOVD.P 8(R10), R12;                   \
	LDP    (tileNEON_a+0)(R0), (R1, R2);  \
	LDP    (tileNEON_a+16)(R0), (R3, R4); \
	LDP    (tileNEON_a+32)(R0), (R5, R6); \
	ADD    R12<<2, R1;                    \
	ADD    R12<<2, R2;                    \
	ADD    R12<<2, R3;                    \
	ADD    R12<<2, R4;                    \
	ADD    R12<<2, R5;                    \
	ADD    R12<<2, R6;                    \
	MOVD   tileNEON_depth(R0), R12

#define ROW4(row, x, a) \
	VLD1R.P (row)(R9), [x.S4]; \
	VFMLA   V24.S4, x.S4, a.S4

#define ROW16(row, x, a, b, c, d) \
	ROW4(row, x, a);          \
	VFMLA V25.S4, x.S4, b.S4; \
	VFMLA V26.S4, x.S4, c.S4; \
	VFMLA V27.S4, x.S4, d.S4

// FINISH leaves C in R1, Add in R3, Bias in R5, the rows in R6, and ones in V28: the
// assembler has no vector addition but the fused one.
#define FINISH \
	MATRIX(tileNEON_c, R1, R2);           \
	MATRIX(tileNEON_add, R3, R4);         \
	MOVD (tileNEON_bias+Mat_Ptr)(R0), R5; \
	MOVD tileNEON_rows(R0), R6;           \
	MOVD $0x3f800000, R7;                 \
	VDUP R7, V28.S4

#define ADD16(a, b, c, d) \
	VFMLA V24.S4, V28.S4, a.S4; \
	VFMLA V25.S4, V28.S4, b.S4; \
	VFMLA V26.S4, V28.S4, c.S4; \
	VFMLA V27.S4, V28.S4, d.S4

#define STORE16(a, b, c, d) \
	VLD1   (R5), [V24.S4, V25.S4, V26.S4, V27.S4];     \
	ADD16(a, b, c, d);                                 \
	VLD1.P (R3)(R4), [V24.S4, V25.S4, V26.S4, V27.S4]; \
	ADD16(a, b, c, d);                                 \
	VST1.P [a.S4, b.S4, c.S4, d.S4], (R1)(R2);         \
	SUB    $1, R6;                                     \
	CBZ    R6, done

#define STORE4(a) \
	VLD1   (R5), [V24.S4];       \
	VFMLA  V24.S4, V28.S4, a.S4; \
	VLD1.P (R3)(R4), [V24.S4];   \
	VFMLA  V24.S4, V28.S4, a.S4; \
	VST1.P [a.S4], (R1)(R2);     \
	SUB    $1, R6;               \
	CBZ    R6, done

// func multiply16(t *tileNEON)
TEXT ·multiply16(SB), NOSPLIT, $0-8
	MOVD t+0(FP), R0
	BEGIN
	ZERO4(V0, V1, V2, V3)
	ZERO4(V4, V5, V6, V7)
	ZERO4(V8, V9, V10, V11)
	ZERO4(V12, V13, V14, V15)
	ZERO4(V16, V17, V18, V19)
	ZERO4(V20, V21, V22, V23)

tap:
	NEXT_TAP

term:
	VLD1.P (R7)(R8), [V24.S4, V25.S4, V26.S4, V27.S4]
	ROW16(R1, V28, V0, V1, V2, V3)
	ROW16(R2, V29, V4, V5, V6, V7)
	ROW16(R3, V30, V8, V9, V10, V11)
	ROW16(R4, V31, V12, V13, V14, V15)
	ROW16(R5, V28, V16, V17, V18, V19)
	ROW16(R6, V29, V20, V21, V22, V23)
	SUB    $1, R12
	CBNZ   R12, term
	SUB    $1, R11
	CBNZ   R11, tap

	FINISH
	STORE16(V0, V1, V2, V3)
	STORE16(V4, V5, V6, V7)
	STORE16(V8, V9, V10, V11)
	STORE16(V12, V13, V14, V15)
	STORE16(V16, V17, V18, V19)
	STORE16(V20, V21, V22, V23)

done:
	RET

// func multiply4(t *tileNEON)
TEXT ·multiply4(SB), NOSPLIT, $0-8
	MOVD t+0(FP), R0
	BEGIN
	ZERO4(V0, V1, V2, V3)
	ZERO(V4)
	ZERO(V5)

tap:
	NEXT_TAP

term:
	VLD1.P (R7)(R8), [V24.S4]
	ROW4(R1, V28, V0)
	ROW4(R2, V29, V1)
	ROW4(R3, V30, V2)
	ROW4(R4, V31, V3)
	ROW4(R5, V28, V4)
	ROW4(R6, V29, V5)
	SUB    $1, R12
	CBNZ   R12, term
	SUB    $1, R11
	CBNZ   R11, tap

	FINISH
	STORE4(V0)
	STORE4(V1)
	STORE4(V2)
	STORE4(V3)
	STORE4(V4)
	STORE4(V5)

done:
	RET
