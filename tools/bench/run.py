"""Runs every peer on one card, turn about, and writes results.json, tables.md and chart.svg."""

import argparse
import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from applications import APPLICATIONS
from jobs import Job, in_turns
from present import Samples, chart, tables

Variables = dict[str, str]
Sample = tuple[str, str, dict[str, float]]  # work, peer, figures

ONCE = ("tails", "frameworks", "training")  # They repeat their work themselves.


@dataclass
class Bench:
    build: Path
    tail_seconds: float
    round: int = 0

    def gpumem(self, **settings: str) -> Variables:
        chosen = {f"GPUMEM_{name.upper()}": value for name, value in settings.items()}
        return {"LD_PRELOAD": str(self.build / "libgpumem.so"), "GPUMEM_REPORT": "off"} | chosen

    def output(self, command: list[str], variables: Variables) -> str:
        environment = os.environ | variables
        return subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def in_this_rounds_order(self, ways: dict[str, Variables]) -> list[tuple[str, Variables]]:
        """Each goes first in turn, since a process finds the caches as the one before left them."""
        first = self.round % len(ways)
        return [*ways.items()][first:] + [*ways.items()][:first]

    def program(self, name: str) -> str:
        return str(self.build / "tools" / "bench" / name)

    def calls(self) -> Iterator[Sample]:
        floor = {"LD_PRELOAD": self.program("libfloor.so")}
        trace = str(self.build / "bench.trace")
        peers: list[tuple[str, str, Variables, str]] = [
            ("gpumem", "async", self.gpumem(), "."),
            ("gpumem, no bound", "async", self.gpumem(max_cached="100%"), "random"),
            ("RMM pool", "rmm", {}, "-scale"),
            ("CUB", "cub", {}, "-scale"),
            ("async, raised", "async_raised", {}, "-scale"),
            ("async, default", "async", {}, "-scale"),
            ("cudaMalloc", "malloc", {}, "-scale"),
            ("gpumem cudaMalloc", "malloc", self.gpumem(), "pair.*B"),
            ("gpumem, trace", "async", self.gpumem(trace=trace), "pair_1M|threads"),
            ("gpumem, call sites", "async", self.gpumem(backtrace="1"), "pair_1M|deeper"),
            ("empty hook", "async", floor, "pair_(1M|per)|threads|random_2000|across|scale_live"),
        ]
        for label, peer, variables, pattern in peers:
            if peer == "rmm" and not (self.build / "rmm").exists():
                continue
            flags = ["--benchmark_format=json", f"--benchmark_filter={pattern}"]
            text = self.output([self.program("bench_calls"), peer, *flags], variables)
            for run in json.loads(text)["benchmarks"]:
                wanted = ("pair_ns", "cold_us", "held", "live", "host_bytes")
                work = run["name"].split("/")[0]
                figures = {key: run[key] for key in wanted if key in run}
                if label == "empty hook" or (peer == "malloc" and not work.startswith("pair")):
                    figures = {"pair_ns": run["pair_ns"]}  # Their memory cannot be measured so.
                yield work, label, figures
        Path(trace).unlink()

    def launches(self) -> Iterator[Sample]:
        for label, variables in [("plain", {}), ("gpumem", self.gpumem())] * 2:
            text = self.output([self.program("bench_latency"), "launches"], variables)
            figures = json.loads(text)
            start = time.perf_counter()
            for _ in range(50):
                self.output(["/bin/true"], variables)
            yield "launches", label, figures | {"load_ms": (time.perf_counter() - start) * 1e3 / 50}

    def tails(self) -> Iterator[Sample]:
        for work in ("tail", "tail_pinned", "tail_pauses"):
            idle = "200ms" if work == "tail_pauses" else "5s"
            for mode in ("plain", "auto", "sync", "event", "deferred"):
                variables = {} if mode == "plain" else self.gpumem(free=mode, idle_release=idle)
                command = [self.program("bench_latency"), work, str(self.tail_seconds)]
                yield work, mode, json.loads(self.output(command, variables))

    def loops(self) -> Iterator[Sample]:
        groups = "temporaries pools kinds workspace queries busy_context set_up retries"
        for group in groups.split():
            for label, variables in (("plain", {}), ("gpumem", self.gpumem())):
                text = self.output([self.program("bench_loops"), group], variables)
                for work, microseconds in json.loads(text).items():
                    yield work, label, {"loop_us": microseconds}

    def programs(self) -> Iterator[Sample]:
        expected: dict[str, int] = {}
        ways = {"plain": {}, "gpumem": self.gpumem(), "event": self.gpumem(free="event")}
        for label, variables in ways.items():
            text = self.output([self.program("bench_programs")], variables)
            for work, (milliseconds, checksum) in json.loads(text).items():
                if label == "event" and work != "frames":
                    continue  # Others lean on the wait in cudaFree.
                if expected.setdefault(work, checksum) != checksum:
                    sys.exit(f"{work} gives another result with {label} than on plain CUDA.")
                yield work, label, {"program_ms": milliseconds}

    def applications(self) -> Iterator[Sample]:
        script = str(Path(__file__).with_name("applications.py"))
        ways = {"plain": {}, "gpumem": self.gpumem(), "gpumem, VMM": self.gpumem(use_vmm="1")}
        for name in filter(importlib.util.find_spec, APPLICATIONS):
            checksums = set()
            for label, variables in self.in_this_rounds_order(ways):
                start = time.perf_counter()
                text = self.output([sys.executable, script, name], variables)
                process_ms = (time.perf_counter() - start) * 1e3
                figures = json.loads(text.splitlines()[-1])
                checksums.add(figures.pop("checksum"))
                if len(checksums) > 1:
                    sys.exit(f"{name} does not give the same result with and without gpumem.")
                yield name, label, figures | {"process_ms": process_ms}

    def frameworks(self) -> Iterator[Sample]:
        runs: list[tuple[str, str, str, Variables]] = [
            ("torch", "own pool", "own", {}),
            ("torch", "async, raised", "async", {}),
            ("torch", "gpumem", "async", self.gpumem()),
            ("torch", "gpumem cudaMalloc", "bare", self.gpumem()),
            ("torch", "gpumem cudaMalloc, VMM", "bare", self.gpumem(use_vmm="1")),
            ("cupy", "own pool", "own", {}),
            ("cupy", "gpumem cudaMalloc", "bare", self.gpumem()),
        ]
        with tempfile.TemporaryDirectory() as folder:
            jobs = {
                (work, label): Job(work, way, variables | {"GPUMEM_REPORT": f"{folder}/%p.json"})
                for work, label, way, variables in runs
                if importlib.util.find_spec(work)
            }
            for (work, label), figures in in_turns(jobs):
                figures.pop("loss", None)
                under_gpumem = label.startswith("gpumem")  # Its report then gives the memory.
                yield work, label, {"step_ms": figures["step_ms"]} if under_gpumem else figures
            for (work, label), job in jobs.items():
                for report in Path(folder).glob(f"{job.pid}.json"):
                    totals = json.loads(report.read_text())["totals"]
                    yield work, label, {k: totals[f"peak_{k}_bytes"] for k in ("live", "held")}

    def training(self) -> Iterator[Sample]:
        """What call sites and spilling cost a PyTorch job that keeps its own pool."""
        jobs = {
            "plain": Job("torch", "own", {}),
            "gpumem": Job("torch", "own", self.gpumem()),
            "call sites": Job("torch", "own", self.gpumem(backtrace="1")),
        }
        needs = jobs["plain"].first_pass

        def spilling(allocator: str, room: float) -> Job:
            settings = self.gpumem(spill=str(int(4 * needs["held"])), limit=str(int(room)))
            return Job("torch", allocator, settings)

        jobs["spill on, fits"] = spilling("own", 2 * needs["held"])
        jobs["after a spike"] = spilling("spike", 2 * needs["held"])
        for room in (0.98, 0.9, 0.75):
            jobs[f"room {room}"] = spilling("own", room * needs["live"])
        # Attention's backward pass adds in no fixed order, so losses drift apart in later passes.
        losses: dict[str, float] = {}
        for label, figures in in_turns(jobs):
            yield "training", label, {"step_ms": figures["step_ms"]}
            tolerance = 1e-2 if label in losses else 1e-3
            losses[label] = figures["loss"]
            if not math.isclose(losses[label], losses["plain"], rel_tol=tolerance):
                sys.exit(f"Training gives another loss with '{label}' than on plain CUDA.")


def main() -> None:
    parts = [
        "applications",
        "programs",
        "calls",
        "launches",
        "tails",
        "loops",
        "frameworks",
        "training",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help=f"not for {', '.join(ONCE)}")
    parser.add_argument("--tail-seconds", type=float, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--out", type=Path, help="BUILD/bench by default")
    arguments = parser.parse_args()
    bench = Bench(arguments.build.resolve(), arguments.tail_seconds)
    out = arguments.out or bench.build / "bench"
    out.mkdir(exist_ok=True)

    samples: Samples = {}
    for part in arguments.only:
        for index in range(1 if part in ONCE else arguments.rounds):
            bench.round = index
            print(f"{part}, round {index + 1}", file=sys.stderr)
            for work, peer, figures in getattr(bench, part)():
                for name, value in figures.items():
                    samples.setdefault(work, {}).setdefault(peer, {}).setdefault(name, []).append(
                        value
                    )
                (out / "results.json").write_text(json.dumps(samples, indent=1))
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader", "--id=0"]
    card = bench.output(query, {}).strip().replace(", ", ", driver ")
    (out / "tables.md").write_text(tables(samples))
    if "calls" in arguments.only:
        (out / "chart.svg").write_text(chart(samples, card))
    print(f"{card}\n\n{tables(samples)}\nWritten to {out}")


if __name__ == "__main__":
    main()
