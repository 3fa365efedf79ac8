"""Python programs for tests/process/python_test.cpp, which finds the lines by their comments.

lines.py planted | shutdown | record EXPECTED | compare EXPECTED REPORT
"""

import collections
import ctypes
import json
import os
import sys
import threading

MIB = 1 << 20
PATH = os.environ["BUILD"] + "/tests/programs/libfor_python.so"
native = ctypes.CDLL(PATH)
native.allocate.restype = ctypes.c_uint64
native.allocate.argtypes = native.release.argtypes = [ctypes.c_uint64]


def defined(source, file, **names):
    exec(compile(source, file, "exec"), names)
    return names


def planted():
    pool = "def empty(size, layers=30):\n  return empty(size, layers - 1) if layers else get(size)"
    empty = defined(pool, "/env/site-packages/torch/pool.py", get=native.allocate)["empty"]

    def wrapped(size, layers=20):
        return wrapped(size, layers - 1) if layers else empty(size)

    for _ in range(3):
        native.release(wrapped(50 * MIB))  # INNOCENT
        wrapped(MIB)  # GUILTY
    größe = "def 漏れ():\n  empty(2 << 20)\n漏れ()"
    defined(größe, "/gone/größe😀.py", empty=empty)
    empty(1 << 40)


def shutdown():
    class Late:
        def __del__(self, allocate=native.allocate):
            allocate(1000)

    def churn():
        while True:
            native.release(native.allocate(1000))

    sys.late = Late()
    for target in (churn, churn, native.churn_for_ever, native.churn_for_ever):
        threading.Thread(target=target, daemon=True).start()
    for _ in range(5):
        native.release(native.allocate(1000))
    native.allocate(MIB)  # BEFORE SHUTDOWN


# For each stack, as Python itself gives it, the bytes that it has allocated.
expected = collections.Counter()
inside_call_back = []


def note(size, callee):
    stack, frame = [callee], sys._getframe(1)
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        stack.append(f"{name} {code.co_filename} {frame.f_lineno}")
        if code in inside_call_back:
            stack.append("call_back")
        frame = frame.f_back
    expected["\n".join(stack)] += size
    return size


def here():
    native.allocate(note(1000 + len(expected), "allocate"))


def generators():
    def inner():
        try:
            here()
            yield
        finally:
            here()

    def outer():
        yield from inner()

    for end in (list, lambda it: it.close(), lambda it: it.throw(StopAsyncIteration)):
        running = outer()
        next(running)
        try:
            end(running)
        except StopAsyncIteration:
            here()
    sum(1 for _ in range(2) if here())


def coroutines():
    class Pause:
        def __await__(self):
            yield

    async def items():
        yield here()

    async def task():
        await Pause()
        async for _ in items():
            here()

    async def main():
        await task()

    list(main().__await__())


def classes():
    class Thing:
        here()

        def __init__(self):
            here()

        def __getitem__(self, key):
            return [here() for _ in range(2)]

        @property
        def value(self):
            return max(
                0,
                here() or 1,
            )

        def __del__(self):
            here()

    # Often enough for the interpreter to specialise the calls.
    for _ in range(100):
        Thing()[Thing().value]


def through_native_code(depth=3):
    @ctypes.CFUNCTYPE(None)
    def called_back():
        here()
        if depth:
            through_native_code(depth - 1)

    inside_call_back.extend(c for c in through_native_code.__code__.co_consts if is_code(c))
    native.call_back(called_back)


def is_code(value):
    return isinstance(value, type(is_code.__code__))


def code_that_comes_and_goes():
    class Text(str):
        pass

    def template():
        here()

    places = set()
    for step in range(200):
        changes = [
            {"co_filename": f"/{'aä語😀'[step % 4]}{step % 3}.py"},
            {"co_filename": Text(f"/subclass{step % 3}é.py")},
            {"co_firstlineno": step},
            {"co_qualname" if sys.version_info >= (3, 11) else "co_name": f"f{step}"},
        ][step // 50]
        code = template.__code__.replace(**changes)
        places.add(id(code))
        exec(code, globals())
        del code
    assert len(places) < 100, "no address was used again"
    for lines in (1, 2, 3, 200, 70_000, 2):
        defined("x = 1" + "\n" * lines + "here()", "<made>", here=here).clear()


def recursion(depth=600):
    return recursion(depth - 1) if depth else here()


def threads():
    def beside_the_gil():
        native.allocate_when_told(note(77, "allocate\nallocate_when_told"))

    thread = threading.Thread(target=beside_the_gil)
    thread.start()
    native.wait_for_stage(1)
    ctypes.PyDLL(PATH).tell_and_wait()
    thread.join()
    native.allocate_on_native_thread(55)
    expected["allocate\non_native_thread"] = 55


def record(path):
    generators(), coroutines(), classes(), through_native_code()
    code_that_comes_and_goes(), recursion(), threads()
    with open(path, "w") as file:
        json.dump(expected, file)


def compare(expected_path, report_path):
    with open(expected_path) as first, open(report_path, encoding="utf-8") as second:
        wanted, report = json.load(first), json.load(second)
    found = collections.Counter()
    for site in report["sites"]:
        names = (
            f"{each['function']} {each['file']} {each['line']}"
            if each["language"] == "python"
            else each["function"]
            for each in site["stack"]
            if each["language"] == "python" or each["module"].endswith("libfor_python.so")
        )
        found["\n".join(names)] += site["allocated_bytes"]
    for stack in sorted({*wanted, *found}):
        if wanted.get(stack) != found.get(stack):
            print(f"wanted {wanted.get(stack)}, found {found.get(stack)}:\n{stack[:1000]}")
    print("compared", "many" if len(wanted) > 100 else "few")


if sys.argv[1] != "compare":
    native.start_cuda()
globals()[sys.argv[1]](*sys.argv[2:])
