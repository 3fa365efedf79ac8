"""Times the page for large traces: measure.py BUILD. Not a test; docs/page.md has its results."""

import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from traces import Trace

BUILD = Path(sys.argv[1]).resolve()


def loop(events):
    """200 stacks, each with its own size, in rounds that build up and then free everything."""
    chance, trace = random.Random(1), Trace()
    sites = [
        (chance.randrange(1 << 24), trace.site(f"op{i % 40}", f"layer{i}", "train", "main"))
        for i in range(200)
    ]
    for _ in range(2):  # The second begins and ends at the same address, so it can be repeated.
        trace.end_frame()
        for _ in range(250):
            trace.blocks = 0
            chosen = chance.sample(sites, 200)
            blocks = [trace.allocate(trace.time + chance.randrange(9000), *each) for each in chosen]
            for block in blocks:
                trace.free(trace.time + chance.randrange(9000), block)
        trace.end_frame()
    trace.frames += trace.frames[(len(trace.frames) + 1) // 2 :] * (events // 100_000 - 2)
    return trace


def stacks(count):
    """Each stack has 12 frames, and a block that is never freed."""
    chance, trace = random.Random(1), Trace()
    for i in range(count):
        path = [(f"f{depth}", 1 + i // 4**depth % 4) for depth in range(10)]
        site = trace.site((f"op{chance.randrange(40)}", 1), *path, "main")
        trace.allocate(i * 5000, chance.randrange(1 << 16), site)
    return trace


def seconds(action, *arguments):
    start = time.monotonic()
    action(*arguments)
    return f"{time.monotonic() - start:.1f}"


def measure(browser, name, trace, folder):
    path, page = Path(folder, "trace"), Path(folder, "page.html")
    trace.save(path)
    command = [BUILD / "gpumem", "report", path, "-o", page]
    write = seconds(lambda: subprocess.run(command, check=True, stderr=subprocess.DEVNULL))
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    opening = seconds(browser.open, page)
    zoom = seconds(browser.type, "#from", float(browser.page.input_value("#to")) / 2)
    search = seconds(browser.type, "#search", "op1")
    assert not browser.faults, browser.faults
    size = page.stat().st_size / 1e6
    print(
        f"| {name} | {size:.0f} | {write} | {opening} | {zoom} | {search} | {memory:.1f} |",
        flush=True,
    )


def main():
    sys.path.append(str(BUILD / "playwright"))
    from browser import Browser

    browser = Browser()
    browser.page.set_content("<p>Chromium's own start is not timed.")
    browser.page.screenshot()
    print(
        "| Trace | Page, MB | Write, s | Open, s | Zoom, s | Search, s | Most so far to write, GB |"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, events in (
            ("200,000", 200_000),
            ("10 million", 10**7),
            ("40 million", 4 * 10**7),
        ):
            measure(browser, f"{name} events", loop(events), folder)
        measure(browser, "a million stacks", stacks(10**6), folder)
    browser.close()


main()
