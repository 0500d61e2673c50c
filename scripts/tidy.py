#!/usr/bin/env python3
"""Runs clang-tidy on source files, with the flags that a build directory has for them.

Nearly all of clang-tidy's time goes to the standard headers, about ten seconds for each translation
unit. So the files of a target are checked as one unit, which is halved wherever their private names clash.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"


@dataclass
class Source:
    path: Path
    target: str
    flags: list[str]


def preprocessor_flags(command: str) -> list[str]:
    """The rest of a command is for g++ or nvcc, and clang may not know it."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-I", "-D"))]
    return flags + [f"-isystem{path}" for path in re.findall(r"-isystem[=\0]([^\0]+)", "\0".join(words))]


def cuda_flags(build: Path) -> list[str]:
    """What clang 14 needs to parse CUDA 13, which has dropped the texture references that it expects."""
    cache = (build / "CMakeCache.txt").read_text()
    toolkit = Path(re.findall(r"^CUDAToolkit_BIN_DIR:\w+=(.*)", cache, re.MULTILINE)[0]).parent
    stubs = build / "tidy"
    stubs.mkdir(exist_ok=True)
    (stubs / "texture_fetch_functions.h").touch()
    return [
        *("-xcuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit}", "-Wno-unknown-cuda-version"),
        *("-D__CLANG_CUDA_TEXTURE_INTRINSICS_H__", f"-isystem{stubs}", f"-isystem{toolkit}/include/cccl"),
        *("-Xclang", "-fcuda-allow-variadic-functions", "-D__noinline__=", "-D__nv_tex_surf_handler(...)="),
    ]


def sources_in(unit: Path) -> list[Path]:
    """CMake joins the files of some targets into a few units."""
    if unit.parent.name != "Unity":
        return [unit.resolve()]
    return [Path(name).resolve() for name in re.findall(r'#include "(.+)"', unit.read_text())]


def group_by_target(build: Path, paths: list[Path]) -> list[list[Source]]:
    database = json.loads((build / "compile_commands.json").read_text())
    commands = {path: entry["command"] for entry in database for path in sources_in(Path(entry["file"]))}
    groups: dict[str, list[Source]] = {}
    for path in paths:
        command = commands.get(path, "")
        flags = ["-std=c++20", *preprocessor_flags(command)]
        if path.suffix == ".cu":
            source = Source(path, str(path), flags + cuda_flags(build))
        elif command:
            source = Source(path, re.findall(r"CMakeFiles/([^/]+)\.dir/", command)[0], flags)
        else:
            sys.exit(f"tidy: no target builds {path}")
        groups.setdefault(source.target, []).append(source)
    return sorted(groups.values(), key=len, reverse=True)


def clang_tidy(sources: list[Source], *options: str) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{source.path}"\n' for source in sources)
        unit.flush()
        file = unit.name if len(sources) > 1 else str(sources[0].path)
        command = ["clang-tidy", "--quiet", f"--config-file={CONFIG}", *options, file]
        return subprocess.run([*command, "--", *sources[0].flags], capture_output=True, text=True)


def compiles_as_one(sources: list[Source]) -> bool:
    # clang-tidy needs some check to be on, and this one costs nothing.
    cheapest = "--checks=-*,readability-duplicate-include"
    return len(sources) == 1 or "clang-diagnostic-error" not in clang_tidy(sources, cheapest).stdout


def check(sources: list[Source]) -> bool:
    if not compiles_as_one(sources):
        half = len(sources) // 2
        return check(sources[:half]) & check(sources[half:])
    result = clang_tidy(sources)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count())
    parser.add_argument("build", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()
    groups = group_by_target(arguments.build.resolve(), [path.resolve() for path in arguments.sources])
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(check, groups))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
