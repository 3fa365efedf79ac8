"""PyTorch and CuPy at work, for run.py: python3 frameworks.py torch|cupy own|bare|async|spike

`own` uses the library's pool, `bare` makes it call cudaMalloc for every array, and `async`
cudaMallocAsync. `spike` is `own`, on a card that was full while PyTorch's model was made.
It makes a pass over its steps, and another for each line on stdin, so that several processes can
take turns. After each pass it prints a line of JSON.
"""

import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator

Passes = Iterator[dict[str, float]]


def passes(step: Callable[[int], object], wait: Callable[[], object], steps: int) -> Passes:
    for _ in itertools.chain(["to warm up"], sys.stdin):
        wait()
        start = time.perf_counter()
        for index in range(steps):
            step(index)
        wait()
        yield {"step_ms": (time.perf_counter() - start) * 1e3 / steps}


def train(allocator: str) -> Passes:
    """A small transformer, with a batch of another shape in each step."""
    if allocator == "bare":
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    if allocator == "async":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
    import torch

    torch.manual_seed(0)
    spike_bytes = torch.cuda.mem_get_info()[0] if allocator == "spike" else 0
    spike = torch.empty(spike_bytes, dtype=torch.uint8, device="cuda")
    block = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    model = torch.nn.TransformerEncoder(block, 6).cuda()
    optimizer = torch.optim.Adam(model.parameters())

    def step(index: int) -> torch.Tensor:
        batch = torch.randn(8 + index * 7 % 25, 32 + index * 53 % 289, 512, device="cuda")
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    step(0)
    del spike
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(20):  # Spilled blocks come back only at a wait, half a second after the last.
        time.sleep(0.05)
        torch.cuda.synchronize()
    for result in passes(step, torch.cuda.synchronize, 24):
        result["loss"] = step(0).item()
        if allocator != "bare":
            result["live"] = torch.cuda.max_memory_allocated()
            result["held"] = torch.cuda.max_memory_reserved()
        yield result


def stencil(allocator: str) -> Passes:
    """Jacobi sweeps, with a temporary array for each term."""
    import cupy

    if allocator == "bare":
        cupy.cuda.set_allocator(None)
    field = cupy.random.default_rng(0).random((1024, 1024), dtype=cupy.float32)

    def step(_: int) -> None:
        field[1:-1] = (field[:-2] + 2 * field[1:-1] + field[2:]) / 4

    for result in passes(step, cupy.cuda.runtime.deviceSynchronize, 1000):
        if allocator == "own":
            result["held"] = cupy.get_default_memory_pool().total_bytes()
        yield result


if __name__ == "__main__":
    for figures in {"torch": train, "cupy": stencil}[sys.argv[1]](sys.argv[2]):
        print(json.dumps(figures), flush=True)
