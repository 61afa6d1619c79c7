"""clang-tidy, run only on the files whose content, headers, flags or checks changed since it last passed them."""

from __future__ import annotations

import hashlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools.dev.build import SOURCE, WORKSPACE, as_checkout_paths, core_count
from tools.dev.system import DevError, output_of, say
from tools.paths import CACHE, ROOT

# The flags are GCC's, and the build has already reported compiler warnings.
_COMMAND = ("clang-tidy", "--quiet", "--extra-arg=-w", "--extra-arg=-Wno-ignored-optimization-argument")
_PASSED = CACHE / "clang-tidy-passed"


@dataclass(frozen=True)
class Unit:
    """A translation unit: its source, its compiler command, and every file that the compiler read for it."""

    source: Path
    command: str
    inputs: tuple[Path, ...]


def check(build_folder: Path, sources: list[Path]) -> bool:
    """Check `sources`, which are relative to the checkout and have just been compiled in `build_folder`."""
    units = _units(build_folder)
    if unbuilt := [str(source) for source in sources if SOURCE / source not in units]:
        raise DevError(f"no target compiles these files, so clang-tidy cannot check them: {', '.join(unbuilt)}")

    configuration = [_COMMAND, output_of("clang-tidy", "--version").splitlines()[0], (ROOT / ".clang-tidy").read_text()]
    _PASSED.mkdir(parents=True, exist_ok=True)
    markers = {source: _PASSED / fingerprint(units[SOURCE / source], repr(configuration)) for source in sources}
    pending = [source for source in sources if not markers[source].exists()]
    say(f"clang-tidy: {len(pending)} to check, {len(sources) - len(pending)} unchanged since they passed")

    def passes(source: Path) -> bool:
        command = [*_COMMAND, f"--config-file={ROOT / '.clang-tidy'}", f"-p={build_folder}", str(SOURCE / source)]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        if result.returncode == 0:
            markers[source].touch()
        else:
            print(as_checkout_paths(result.stdout), flush=True)
        say(f"clang-tidy: {source} {'passed' if result.returncode == 0 else 'FAILED'}")
        return result.returncode == 0

    pool = ThreadPoolExecutor(core_count())
    try:
        verdicts = list(pool.map(passes, pending))
    finally:
        pool.shutdown(cancel_futures=True)
    return all(verdicts)


def fingerprint(unit: Unit, configuration: str) -> str:
    """A hash of all that decides the verdict. It leaves out where the checkout is, so that clones share results."""
    contents = sorted({_content_hash(path) for path in (unit.source, *unit.inputs)})
    description = "\n".join([configuration, unit.command.replace(str(WORKSPACE), ""), *contents])
    return hashlib.sha256(description.encode()).hexdigest()


def _content_hash(path: Path) -> str:
    return _hash_of_version(path, path.stat().st_ctime_ns)


@cache
def _hash_of_version(path: Path, _changed_at: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _units(build_folder: Path) -> dict[Path, Unit]:
    # ninja prints a paragraph per object file: its name, and then each input on a line of its own.
    inputs = {}
    for paragraph in output_of("ninja", "-t", "deps", cwd=build_folder).strip().split("\n\n"):
        heading, *lines = paragraph.splitlines()
        inputs[heading.partition(": #deps")[0]] = tuple(build_folder / line.strip() for line in lines)

    units = {}
    for entry in json.loads(output_of("ninja", "-t", "compdb", cwd=build_folder)):
        if entry["output"] in inputs:
            source = Path(entry["file"])
            units[source] = Unit(source, entry["command"], inputs[entry["output"]])
    return units
