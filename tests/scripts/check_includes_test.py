"""Plants each kind of violation in a small tree, for scripts/check_includes.py to find."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_includes.py"


def includes(*names: str) -> str:
    return "".join(f'#include "{name}"\n' for name in names)


SOUND = {
    "core/base/units.h": "",
    "core/driver/driver.h": "#include <cuda.h>\n",
    "core/blocks/block.h": includes("core/base/units.h") + "struct alignas(64) Block {};\n",
    "core/pools/pool.h": includes("core/blocks/block.h") + "class Pool : public Owner {};\n",
    "core/pools/arena/arena.h": includes("core/pools/pool.h") + "class Arena final {};\n",
    "core/trace/format.h": includes("core/base/units.h"),
    "core/report/report.h": includes("core/trace/format.h"),
    "core/process/process.h": includes("core/report/report.h", "core/pools/arena/arena.h"),
    "shim/api.cpp": includes("core/process/process.h"),
    "tools/sim/control.h": "",
}


class CheckIncludes(unittest.TestCase):
    def expect(self, fault: str | None, planted: dict[str, str]) -> None:
        with self.subTest(planted), tempfile.TemporaryDirectory() as root:
            for name, text in (SOUND | planted).items():
                Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                Path(root, name).write_text(text)
            run = subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)
            self.assertEqual(run.returncode, 1 if fault else 0, run.stderr)
            self.assertRegex(run.stderr, fault or "^$")

    def test_sound_tree_passes(self) -> None:
        self.expect(None, {})
        self.expect(None, {"core/base/a.h": '// class Pool;\n/*\n#include "shim/api.cpp"\n*/'})
        self.expect(None, {"core/base/a.h": "class Pool;\n", "core/base/a.cpp": "class Pool {};"})

    def test_include_that_points_the_wrong_way(self) -> None:
        for file, text in [
            ("core/blocks/a.h", includes("core/pools/pool.h")),
            ("core/blocks/a.cpp", includes("../pools/pool.h")),
            ("core/blocks/a.h", "#include <core/pools/arena/arena.h>\n"),
            ("core/calls/a.h", includes("core/report/report.h")),
            ("core/model/a.h", includes("core/trace/format.h")),
            ("core/observe/a.h", includes("core/driver/driver.h")),
            ("shim/a.h", includes("tools/sim/control.h")),
        ]:
            self.expect(f"{file} includes .*wrong way", {file: text})

    def test_cycle(self) -> None:
        fault = "a cycle.*includes core/pools/arena/arena.h"
        closing = includes("core/pools/pool.h", "core/pools/arena/arena.h")
        self.expect(fault, {"core/pools/pool.cpp": closing})
        self.expect(fault, {"core/pools/part_of_pool.cpp": closing})
        self.expect("a cycle.*core/trace/a.h", {"core/trace/a.h": includes("core/report/report.h")})

    def test_forward_declaration_that_hides_one(self) -> None:
        for text in ["class Pool;", "struct A { friend class Pool; };", "void use(class Pool* p);"]:
            self.expect("declares Pool of .*wrong way", {"core/blocks/a.h": text})
        self.expect("declares Block of .*wrong way", {"core/os/a.h": "struct Block;"})
        self.expect("a cycle.*declares Arena", {"core/pools/pool.h": "class Arena;"})

    def test_cuda_header(self) -> None:
        self.expect("a.h must be free of CUDA", {"core/model/a.h": "#include <cudaTypedefs.h>\n"})
        self.expect(
            "a.h must be free of CUDA", {"core/blocks/a.h": includes("core/driver/driver.h")}
        )

    def test_size_of_a_folder(self) -> None:
        full = {f"shim/m{index}{end}": "" for index in range(15) for end in (".h", ".cpp")}
        self.expect(None, full)
        self.expect("shim has 17 modules", full | {"shim/more.h": ""})

    def test_folder_with_no_place(self) -> None:
        self.expect("no place in the order", {"core/runtime/a.h": ""})


if __name__ == "__main__":
    unittest.main()
