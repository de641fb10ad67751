#ifndef KILN_RADIX_CUH
#define KILN_RADIX_CUH

#include "common.cuh"

// A Radix divides numbers below 2^31 by multiplying.
struct Radix {
  u32 value, magic, shift;

  DEVICE u32 quotient(u32 n) const { return (__umulhi(n, magic) + n) >> shift; }

  // Returns the remainder, and leaves the quotient in n.
  DEVICE u32 take_digit(u32& n) const {
    const u32 whole = n;
    n = quotient(whole);
    return whole - n * value;
  }
};

#endif
