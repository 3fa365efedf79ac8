"""Gives CuPy a memory hook on every thread, which passes each array on to the preloaded library."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

MODULE = "cupy.cuda.memory_hook"


# In the order of CupyEvent, in shim/frameworks.cpp.
EVENTS = ("alloc_preprocess", "alloc_postprocess", "malloc_postprocess", "free_preprocess")


def new_hook(base: Any) -> Any:
    """Its methods are native. Python code would run signal handlers inside an array's destructor,
    where a KeyboardInterrupt is lost, and the array with it."""
    import ctypes

    python = ctypes.PyDLL(None)
    get_method = python.gpumem_cupy_method
    get_method.restype = ctypes.c_void_p
    method = get_method(python.PyDict_GetItemString, python.PyLong_AsLongLong, python.Py_BuildValue)
    python.PyCFunction_NewEx.argtypes = [ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p]
    python.PyCFunction_NewEx.restype = ctypes.py_object
    methods = {
        event: python.PyCFunction_NewEx(method, number, None) for number, event in enumerate(EVENTS)
    }
    return type("Hook", (base,), {"name": "gpumem", **methods})()


def run_with_hook(run: Any, module: Any) -> None:
    """CuPy keeps its hooks in a threading.local, which the module makes as it runs. This one's
    __init__ runs at each thread's first use of it."""
    import threading

    plain = threading.local
    hooks: list[Any] = []

    def add_to_this_thread() -> None:
        for hook in hooks:
            module.get_memory_hooks()[hook.name] = hook

    class Hooked(threading.local):
        def __init__(self) -> None:
            add_to_this_thread()

    threading.local = Hooked
    try:
        run(module)
    finally:
        threading.local = plain
    try:
        hooks.append(new_hook(module.MemoryHook))
    except (AttributeError, ImportError):
        return  # gpumem is not in this process, or its report will say that it cannot see the pool.
    add_to_this_thread()


class Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != MODULE:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path, target)
        loader: Any = spec and spec.loader
        if loader:
            run = loader.exec_module
            loader.exec_module = lambda module: run_with_hook(run, module)
        return spec


def wait_for_cupy() -> None:
    sys.meta_path.insert(0, Finder())
