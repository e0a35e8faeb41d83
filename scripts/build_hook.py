"""Compiles the kernels when a wheel is built. Without a compiler, the wheel is pure Python."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

FOLDER = Path("core/steadfed_core/native")
FLAGS = [
    "-O3",
    "-shared",
    "-fPIC",
    "-Wno-psabi",
    "-ffinite-math-only",
    "-fno-signed-zeros",
    "-fno-strict-aliasing",
    "-ffp-contract=fast",
]
# One build for each set of instructions, since the kernels' tiles depend on the registers. native/library.py chooses.
BUILDS: dict[str, list[str]] = {"libkernels.so": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    BUILDS["libkernels-avx2.so"] = ["-mavx2", "-mfma"]
    BUILDS["libkernels-avx512.so"] = ["-march=skylake-avx512", "-mprefer-vector-width=512"]


class CompileKernels(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = self.root / FOLDER
        partial = folder / f"libkernels-{os.getpid()}.so"  # a running process may have the old one mapped
        try:
            if sys.maxsize < 2**32:
                raise OSError("they need a 64-bit system")
            compiler = shlex.split(os.environ.get("CC", "cc"))
            for name, flags in BUILDS.items():
                subprocess.run([*compiler, *FLAGS, *flags, "-o", partial, *sorted(folder.glob("*.c"))], check=True)
                partial.replace(folder / name)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The kernels were not compiled ({error}); aggregation will be slower.")
            return
        if version != "editable":
            # PyPI refuses linux_*. The kernels link only to the C library, so this one's version is a true tag.
            system = min(platform_tags(), key=lambda tag: tag.startswith("linux_"))
            build_data.update(pure_python=False, tag=f"py3-none-{system}")
            build_data["artifacts"].extend(f"/{FOLDER.as_posix()}/{name}" for name in BUILDS)
