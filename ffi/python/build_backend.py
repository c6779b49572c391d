"""maturin's build, with the `verbcore` command and the libraries of `verbcore run` in the wheel.

maturin builds one crate, so make builds those first, into the folder from which maturin takes further files.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import maturin

_HERE = Path(__file__).resolve().parent
# pip puts `scripts` into PREFIX/bin and `data` into PREFIX, where the command looks for lib/verbcore.
_DATA = _HERE / "verbcore._native.data"


def _gather_programs() -> None:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or _HERE.parents[1] / "target").resolve()
    subprocess.run(["make", "-C", _HERE.parent, "drop-in", f"CARGO_TARGET_DIR={target}"], check=True)
    (_DATA / "scripts").mkdir(parents=True)
    shutil.copy(target / "c/verbcore", _DATA / "scripts")
    if sys.platform == "linux":
        libraries = shutil.copytree(target / "lib/verbcore", _DATA / "data/lib/verbcore", symlinks=True)
        for link in [path for path in libraries.iterdir() if path.is_symlink()]:
            # A wheel has no links, and a copy would be loaded as a second device. This only needs the real library.
            library = link.resolve()
            link.unlink()
            compiler = shlex.split(os.environ.get("CC") or "cc")
            subprocess.run([*compiler, "-shared", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-o", link, library], check=True)


def _with_programs(build: Callable[..., str]) -> Callable[..., str]:
    def build_all(*arguments: Any, **keywords: Any) -> str:
        shutil.rmtree(_DATA, ignore_errors=True)
        try:
            _gather_programs()
            return build(*arguments, **keywords)
        finally:
            shutil.rmtree(_DATA, ignore_errors=True)

    return build_all


def build_sdist(*_arguments: object, **_keywords: object) -> str:
    raise NotImplementedError("the package needs verbcore's whole source; build a wheel, or use `make -C ffi vendor`")


build_wheel = _with_programs(maturin.build_wheel)
build_editable = _with_programs(maturin.build_editable)
prepare_metadata_for_build_wheel = maturin.prepare_metadata_for_build_wheel
