"""A script over two frameworks' pools. pools_test.cpp finds the lines by their comments."""

import ctypes
import os
import sys
import threading
import time

import cupy
import torch

MIB = 1 << 20
cupy.native.start_cuda()


def planted():
    weights = [torch.empty(4 * MIB) for _ in range(10)]  # WEIGHTS
    losses, pictures = [], []
    for step in range(60):
        scratch = [torch.empty(MIB), cupy.empty(MIB // 2)]  # INNOCENT
        del scratch
        losses.append(torch.empty(MIB))  # TORCH LEAK
        pictures.append(cupy.empty(MIB // 2))  # CUPY LEAK
        if step == 0:
            torch.empty(200 * MIB)  # WARM-UP
        if step == 30:
            torch.empty(200 * MIB)  # HIGHEST
    return weights


def on_a_thread():
    thread = threading.Thread(target=lambda: cupy.empty(7 * MIB))  # THREAD
    thread.start()
    thread.join()


def runs_no_python_in_a_hook():
    called = set()
    cupy.empty(MIB)
    sys.setprofile(lambda frame, event, _: called.add(os.path.basename(frame.f_code.co_filename)))
    cupy.empty(2 * MIB)
    sys.setprofile(None)
    assert called == {"pools.py", "__init__.py", "memory_hook.py"}, called


def recovers():
    torch.empty(1500 * MIB)
    torch.empty(1400 * MIB)


def runs_out():
    recovers()
    held = torch.empty(1000 * MIB)  # HOLDER
    torch.empty(1200 * MIB)  # FAILS
    return held


def spills_slowly():
    torch.pool.slow_down_mapping()
    runs_out()


def in_a_private_pool():
    torch.pool.use_private_pool()
    return torch.empty(1000 * MIB), torch.empty(1200 * MIB)


def with_its_pool_off():
    held = torch.empty(1000 * MIB)
    assert torch.pool.allocate_without_pool(2400) == 0
    return held


def is_past_its_fraction():
    torch.pool.refuse_tensor(MIB)


def grows_and_clears_up():
    time.sleep(1)
    kept = [torch.empty(10 * MIB) for _ in range(5)]
    del kept
    time.sleep(1)


def pins():
    torch.pool.pin(2 * MIB)
    torch.empty(MIB)


def holds():
    time.sleep(1)
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    nvml.add_unseen_bytes(6 * MIB)
    nvml.add_to_next_reading(500 * MIB)  # As an allocation that is under way would.
    kept = torch.empty(100 * MIB), cupy.empty(10 * MIB), cupy.native.allocate(2 * MIB)
    time.sleep(1.2)
    return kept


globals()[sys.argv[1]]()
print(torch.pool.calls_heard_by_profiler())
