#include "tools/sim/future.h"

#include <initializer_list>

CUresult cuFutureFunction(long* integers, double* reals, int i1, int i2, int i3, int i4, int i5,
                          int i6, int i7, double r1, double r2, double r3, double r4, double r5,
                          double r6, double r7, double r8, double r9) {
  for (const int digit : {i1, i2, i3, i4, i5, i6, i7}) *integers = *integers * 10 + digit;
  for (const double digit : {r1, r2, r3, r4, r5, r6, r7, r8, r9}) *reals = *reals * 10 + digit;
  return CUDA_SUCCESS;
}
