"""Machine code on disk is reused, but never after a source that went into it has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba

import kvtune.native

MODULES = {
    "__init__": "",
    "leaf": "STEP = 1\n",
    "unrelated": "",
    "middle": """
from kvtune.leaf import STEP
from kvtune.native.jit import helper

@helper
def stepped(number):
    return number + STEP
""",
    "scale": """
from kvtune.native.structs import Struct

class Scale(Struct):
    unit: int

    def of(self, number):
        return 1 * self.unit * number
""",
    "top": """
from kvtune.middle import stepped
from kvtune.native.jit import kernel

@kernel
def answer(number, scale):
    return scale.of(stepped(number))
""",
}
SCRIPT = """
from kvtune.native.jit import on_compile
from kvtune.scale import Scale
from kvtune.top import answer

compiles = []
with on_compile(lambda: compiles.append(1)):
    print(answer(10, Scale(1)), "compiled" if compiles else "loaded")
"""


def test_an_edit_two_imports_away_or_to_an_arguments_class_is_compiled(tmp_path):
    package, cache = tmp_path / "kvtune", tmp_path / "cache"
    native = Path(kvtune.native.__file__).parent
    shutil.copytree(native, package / "native", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(native.parent / "errors.py", package)
    for name, source in MODULES.items():
        (package / f"{name}.py").write_text(source)

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        command = [sys.executable, "-B", "-c", SCRIPT]
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        return printed.strip(), len(list(cache.rglob("*.nbi")))

    assert run() == ("11 compiled", 1)
    (package / "unrelated.py").write_text("STEP = 5\n")
    assert run() == ("11 loaded", 1)
    if numba.version_info.short >= (0, 68):  # earlier ones go by a file's time
        for source in package.rglob("*.py"):  # as after a fresh install
            os.utime(source, (0, 0))
        assert run() == ("11 loaded", 1)
    (package / "leaf.py").write_text("STEP = 2\n")
    assert run() == ("12 compiled", 2)
    (package / "scale.py").write_text(MODULES["scale"].replace("1 *", "3 *"))
    assert run() == ("36 compiled", 2)
