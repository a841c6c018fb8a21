"""Puts the `sbxc` program into the wheel: the one that `SBXC_BINARY` names, or a release build of this checkout."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class IncludeBinary(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = os.environ.get("SBXC_BINARY")
        if not binary:
            checkout = Path(self.root).parents[1]
            build = ["cargo", "build", "--release", "--locked", "--bin", "sbxc", "--target-dir", "target"]
            subprocess.run(build, cwd=checkout, check=True)
            binary = str(checkout / "target/release/sbxc")
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["force_include"][binary] = "sbxc/bin/sbxc"
