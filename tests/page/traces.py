"""Writes traces of format 1 with planted times, sizes and stacks. A frame's name is its module."""

import struct
from pathlib import Path

PINNED = 256
ALLOCATE, FREE, FAILURE, RESTORE, HELD, MARK = 1, 2, 3, 4, 8, 9


def number(value):
    packed = bytearray()
    while value >= 0x80:
        packed.append(value & 0x7F | 0x80)
        value >>= 7
    packed.append(value)
    return bytes(packed)


def text(value):
    return number(len(value.encode())) + value.encode()


def framed(records):
    total = len(records)
    for (word,) in struct.iter_unpack("<Q", records + bytes(-len(records) % 8)):
        total = (total ^ word) * 0x9E3779B97F4A7C15 % 2**64
        total ^= total >> 32
    return struct.pack("<II", len(records), total % 2**32) + records


class Trace:
    """Times are in nanoseconds, and must not go back."""

    def __init__(self, program="planted", rank=None, devices=1):
        self.frames = []
        self.records = bytearray(b"\x10\x07" + number(0 if rank is None else rank + 1) + b"\0")
        self.records += text(program) + text("host")
        for ordinal in range(devices):
            self.records += b"\x11" + number(ordinal) + number(80 << 30)
            self.records += text("Card") + text(f"GPU-{rank}-{ordinal}")
        self.time = self.address = self.sites = self.blocks = 0

    def site(self, *frames):
        """Innermost first. A frame is a name, or a name and an offset."""
        self.records += b"\x12" + number(len(frames))
        for frame in frames:
            name, offset = (frame, 1) if isinstance(frame, str) else frame
            self.records += number(offset) + b"\x01" + text(name)
        self.sites += 1
        return self.sites

    def event(self, kind, time, address=0, size=0, site=0, device=0):
        if len(self.records) > 1 << 20:
            self.end_frame()
        moved = address - self.address
        self.records += bytes([kind, 7 if kind == FREE else 0]) + number(time - self.time) + b"\0"
        self.records += number(device) + b"\0" + number(2 * moved if moved >= 0 else -2 * moved - 1)
        self.records += number(size) + number(site)
        self.time, self.address = time, address

    def allocate(self, time, size, site=0, device=0):
        self.blocks += 1
        self.event(ALLOCATE, time, self.blocks, size, site, device)
        return self.blocks

    def free(self, time, block):
        self.event(FREE, time, block)

    def mark(self, time, name):
        self.event(MARK, time)
        self.records += text(name)

    def end_frame(self):
        if self.records:
            self.frames.append(framed(bytes(self.records)))
        self.records.clear()

    def save(self, path):
        self.records += b"\x13\0"
        self.end_frame()
        Path(path).write_bytes(b"GPUMEMTR\1\0\0\0" + b"".join(self.frames))
