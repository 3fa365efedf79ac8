// A function of the simulated driver that no table lists.
#pragma once

#include <cuda.h>

// Appends its integers to `*integers` as decimal digits, and its doubles to `*reals`. They fill
// every argument register and spill onto the stack, so a test can tell whether they all arrive.
extern "C" CUresult cuFutureFunction(long* integers, double* reals, int, int, int, int, int, int,
                                     int, double, double, double, double, double, double, double,
                                     double, double);
