// A library whose function NAME allocates. It can also export what marks a kind of Python.
#include <cuda.h>

static volatile CUresult result;

__attribute__((noinline)) static void NAME(size_t bytes) {
  CUdeviceptr block = 0;
  result = cuMemAlloc(&block, bytes);
}

void enter(size_t bytes) {
  NAME(bytes);
  result = CUDA_SUCCESS;
}

#if defined(FUTURE)
const unsigned long Py_Version = 0x030F00F0;
#elif defined(PRE_RELEASE)
const unsigned long Py_Version = 0x030E00A1;
#elif defined(FREE_THREADED) || defined(DEBUG) || defined(UNUSUAL)
const unsigned long Py_Version = 0x030D02F0;
#endif

#if defined(FREE_THREADED)
void _Py_DecRefShared(void) {}
#elif defined(DEBUG)
void _Py_NegativeRefcount(void) {}
#elif defined(UNUSUAL)
const unsigned long PyCode_Type[64] = {0, 0, 0, 0, 216};
void PyGILState_GetThisThreadState(void) { __builtin_trap(); }
void Py_IsFinalizing(void) { __builtin_trap(); }
#endif

#if defined(PYPY)
void PyPy_IsInitialized(void) {}
#elif defined(FUTURE) || defined(PRE_RELEASE) || defined(FREE_THREADED) || defined(DEBUG) || \
    defined(UNUSUAL) || defined(OLD)
void Py_IsInitialized(void) {}
#endif
