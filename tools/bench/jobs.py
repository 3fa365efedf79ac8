"""Processes of frameworks.py that take turns, so that a slow spell of the host hits them alike."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeVar

PASSES = 7

Key = TypeVar("Key")


class Job(subprocess.Popen[str]):
    def __init__(self, library: str, allocator: str, variables: dict[str, str]) -> None:
        super().__init__(
            [sys.executable, Path(__file__).with_name("frameworks.py"), library, allocator],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    @cached_property
    def first_pass(self) -> dict[str, float]:
        return self.read_pass()

    def next_pass(self) -> dict[str, float]:
        print(file=self.stdin, flush=True)
        return self.read_pass()

    def read_pass(self) -> dict[str, float]:
        line = self.stdout and self.stdout.readline()
        return dict(json.loads(line)) if line else sys.exit(f"{self.args!r} ended early.")


def in_turns(jobs: dict[Key, Job]) -> Iterator[tuple[Key, dict[str, float]]]:
    """Waits until all have warmed up, gives each one's figures for each pass, and ends them."""
    _ = [job.first_pass for job in jobs.values()]
    for key, job in list(jobs.items()) * PASSES:
        yield key, job.next_pass()
    for job in jobs.values():
        job.communicate()
        if job.returncode != 0:
            raise subprocess.CalledProcessError(job.returncode, job.args)
