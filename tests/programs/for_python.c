// Native code for tests/programs/lines.py to call.
#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static CUcontext context;
static atomic_int stage;

void start_cuda(void) {
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
}

CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr block = 0;
  cuCtxSetCurrent(context);
  cuMemAlloc(&block, bytes);
  return block;
}

void release(CUdeviceptr block) { cuMemFree(block); }

void call_back(void (*function)(void)) { function(); }

static void* on_native_thread(void* bytes) {
  allocate(*(size_t*)bytes);
  return NULL;
}

void allocate_on_native_thread(size_t bytes) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, on_native_thread, &bytes) == 0) pthread_join(thread, NULL);
}

void wait_for_stage(int wanted) {
  while (stage < wanted) usleep(100);
}

// These two meet, so that the first allocates while the second holds the GIL.
void allocate_when_told(size_t bytes) {
  stage = 1;
  wait_for_stage(2);
  allocate(bytes);
  stage = 3;
}

void tell_and_wait(void) {
  stage = 2;
  wait_for_stage(3);
}

void churn_for_ever(void) {
  for (;;) release(allocate(1000));
}
