/* Lets a CUDA graph start a kernel while the one before it still runs: see backends/_early_start.py.
 *
 * Include this only in a module whose every entry point begins with DG_AWAIT_PREDECESSOR(). The compiler may move
 * a load through the read-only cache (`__restrict__`, `__ldg`) above that wait, so such code sets DG_READS_AHEAD. */
#ifndef DG_EARLY_H
#define DG_EARLY_H

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && !DG_READS_AHEAD
/* Never launched. The loader looks for its name, and so learns what was really compiled. */
extern "C" __global__ void dg_may_start_early() {}
#define DG_AWAIT_PREDECESSOR() asm volatile("griddepcontrol.wait;" ::: "memory")
#define DG_ADMIT_SUCCESSOR() asm volatile("griddepcontrol.launch_dependents;")
#else
#define DG_AWAIT_PREDECESSOR()
#define DG_ADMIT_SUCCESSOR() (void)0
#endif

#endif
