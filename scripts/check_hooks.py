"""Holds shim/hooks.def against CUDA's headers: python3 scripts/check_hooks.py INCLUDE_FOLDER

Fails if the headers have a function or a version that the table lacks, or if a row's variants or
parameters differ from theirs.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

TABLE = Path(__file__).parent.parent / "shim" / "hooks.def"
ROW = re.compile(r"^(\w+)\((cu\w+),\s*(?:(\w*),\s*)?(\d{4,})(?:,\s*(\d+))?", re.MULTILINE)
TYPEDEF = re.compile(r"\*\s*PFN_(\w+?)_v(\d+)(_pt\w\w)?\)\s*\((.*?)\)\s*;", re.DOTALL)
DECLARATION = re.compile(r"CUDAAPI\s+(cu\w+?)(?:_pt\w\w)?\s*\(")
NOT_A_WORD = re.compile(r"(float|double|CUipc\w+Handle\w*|CUeglFrame\w*) \w+$")


@dataclass
class Row:
    kind: str
    symbol: str
    parameters: int | None


def read_table(text: str) -> dict[tuple[str, int], Row]:
    return {
        (name, int(version)): Row(kind, name + suffix, int(count) if count else None)
        for kind, name, suffix, version, count in ROW.findall(text)
    }


def read_code(path: Path) -> str:
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)


def fault_in(row: Row | None, parameters: list[str], per_thread: bool) -> str | None:
    if row is None:
        return "has no row"
    if per_thread and row.kind not in ("HOOK_PT", "FAST_HOOK", "DIRECT_HOOK"):
        return "has a per-thread variant, which its row lacks"
    if row.parameters not in (None, len(parameters)):
        return f"takes {len(parameters)} parameters"
    if row.kind == "OPAQUE_HOOK" and any(map(NOT_A_WORD.match, parameters)):
        return "takes a parameter that is not an integer or a pointer"
    return None


def faults(table: dict[tuple[str, int], Row], folder: Path) -> list[str]:
    found = []
    for header in sorted(folder.glob("cuda*Typedefs.h")):
        typedefs = TYPEDEF.findall(read_code(header))
        for name, version, variant, text in typedefs:
            # A per-thread variant may be younger than the version that it belongs to.
            versions = [int(v) for n, v, pt, _ in typedefs if n == name and not pt]
            since = max(v for v in versions if v <= int(version))
            parameters = [" ".join(p.split()) for p in text.split(",") if p not in ("", "void")]
            if fault := fault_in(table.get((name, since)), parameters, bool(variant)):
                found.append(f"{name} of version {since} {fault}")
    declared = set(DECLARATION.findall(read_code(folder / "cuda.h")))
    symbols = {row.symbol for row in table.values()}
    return found + [f"{symbol} has no row" for symbol in sorted(declared - symbols)]


def main(folder: str) -> int:
    found = faults(read_table(TABLE.read_text()), Path(folder))
    for fault in found:
        print(f"{TABLE.name}: {fault}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
