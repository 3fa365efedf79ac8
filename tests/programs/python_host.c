// python_host LIBPYTHON SCRIPT LIBRARY
//
// Starts CUDA, and only then loads Python. The script sets
// `callback`. Its first call is on a thread that the library's constructor waits for, while the
// loader holds its lock.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static CUcontext context;
void (*callback)(void);

void host_allocate(size_t bytes) {
  CUdeviceptr block = 0;
  if (cuCtxSetCurrent(context) || cuMemAlloc(&block, bytes)) exit(1);
}

static void* call_python(void* unused) {
  callback();
  return unused;
}

void run_in_constructor(void) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, call_python, NULL) == 0) pthread_join(thread, NULL);
}

int main(int count, char** arguments) {
  if (count != 4 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0)) return 1;
  host_allocate(1000);
  void* python = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
  if (python == NULL) return puts(dlerror()), 1;
  void (*start)(void) = dlsym(python, "Py_Initialize");
  int (*run)(const char*) = dlsym(python, "PyRun_SimpleString");
  void* (*release_gil)(void) = dlsym(python, "PyEval_SaveThread");
  void (*take_gil)(void*) = dlsym(python, "PyEval_RestoreThread");
  void (*end)(void) = dlsym(python, "Py_Finalize");

  start();
  if (run(arguments[2]) != 0) return 1;
  void* thread = release_gil();
  if (dlopen(arguments[3], RTLD_NOW) == NULL || dlopen("libmissing.so", RTLD_NOW) != NULL) return 1;
  callback();  // FROM THE HOST
  if (dlerror() == NULL) return 1;
  take_gil(thread);
  end();
  host_allocate(1000);
  return 0;
}
