"""Compiles the aggregation kernels when a wheel is built. Without a compiler, the wheel is pure Python."""

import os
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
    "-ffinite-math-only",
    "-fno-signed-zeros",
    "-fno-strict-aliasing",
    "-ffp-contract=fast",
]


class CompileKernels(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = self.root / FOLDER
        partial = folder / f"libkernels-{os.getpid()}.so"  # a running process may have the old one mapped
        try:
            if sys.maxsize < 2**32:
                raise OSError("they need a 64-bit system")
            compiler = shlex.split(os.environ.get("CC", "cc"))
            subprocess.run([*compiler, *FLAGS, "-o", partial, folder / "kernels.c"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The kernels were not compiled ({error}); aggregation will be slower.")
            return
        partial.replace(folder / "libkernels.so")
        if version != "editable":
            # PyPI refuses linux_*. The kernels link only to the C library, so this one's version is a true tag.
            platform = min(platform_tags(), key=lambda tag: tag.startswith("linux_"))
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
            build_data["artifacts"].append(f"/{FOLDER.as_posix()}/libkernels.so")
