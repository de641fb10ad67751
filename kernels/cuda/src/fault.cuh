// How a kernel reports a bad index. See fault.go.
#ifndef KILN_FAULT_CUH
#define KILN_FAULT_CUH

#include "common.cuh"

struct FaultReport {
  i64 ready, site, index, limit;
};

struct Fault {
  u32* gate;
  volatile FaultReport* report;  // In host memory.
  i64 site;

  // Reports whether index is in [0, limit), and raises a fault if not.
  DEVICE bool admits(i64 index, i64 limit) const {
    if ((u64)index < (u64)limit) return true;
    if (atomicExch(gate, 1u) == 0) {
      report->site = site;
      report->index = index;
      report->limit = limit;
      __threadfence_system();
      report->ready = 1;
    }
    return false;
  }
};

#endif
