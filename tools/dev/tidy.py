"""clang-tidy, run only on the targets whose files, headers, flags or checks changed since it last passed them.

Nearly all of its time on a small file goes on the standard library's headers, so a target's files are checked as one.
Their texts are joined, not included, since some checks look only at the main file.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools.dev.build import SOURCE, WORKSPACE, as_checkout_paths, core_count
from tools.dev.system import DevError, output_of, say
from tools.paths import CACHE, ROOT

# The flags are GCC's, and the build reports compiler warnings.
_COMMAND = ("clang-tidy", "--quiet", "--extra-arg=-w", "--extra-arg=-Wno-ignored-optimization-argument")
_PASSED = CACHE / "clang-tidy-passed"
_INCLUDES_ITSELF = "#include <hwy/foreach_target.h>"
_USING_DECLARATION = re.compile(r"^\s*using [\w:]+;", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """A translation unit: its source, its compiler command, and every file that the compiler reads for it."""

    source: Path
    command: str
    inputs: tuple[Path, ...]


@dataclass(frozen=True)
class Job:
    """One run of clang-tidy."""

    name: str
    sources: tuple[Path, ...]
    compiler: tuple[str, ...]  # With its flags.
    options: tuple[str, ...] = ()


def check(build_folder: Path, sources: list[Path]) -> bool:
    """Check `sources`, which are relative to the checkout. `build_folder` is configured to compile each one alone."""
    targets = _targets(build_folder)
    known = {source for files in targets.values() for source in files}
    if unbuilt := [str(source) for source in sources if SOURCE / source not in known]:
        raise DevError(f"no target compiles these files, so clang-tidy cannot check them: {', '.join(unbuilt)}")

    wanted = {SOURCE / source for source in sources}
    jobs = [
        job
        for (name, compiler), files in targets.items()
        for job in jobs_for(name, sorted(wanted.intersection(files)), compiler)
    ]
    jobs.sort(key=lambda job: -sum(source.stat().st_size for source in job.sources))
    pool = ThreadPoolExecutor(core_count())
    try:
        verdicts = list(pool.map(lambda job: passes(job, build_folder, _PASSED), jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    return all(verdicts)


def jobs_for(target: str, sources: list[Path], compiler: tuple[str, ...]) -> list[Job]:
    alone = [source for source in sources if _INCLUDES_ITSELF in source.read_text()]
    joined = tuple(source for source in sources if source not in alone)
    jobs = [Job(source.name, (source,), compiler) for source in alone]
    if joined:
        jobs.append(Job(target, joined, compiler))
    # In joined text, a later file's use of a name would hide that an earlier file has no use for it.
    only = "--checks=-*,misc-unused-using-decls"
    return jobs + [
        Job(f"the using-declarations of {source.name}", (source,), compiler, (only,))
        for source in joined[:-1]
        if _USING_DECLARATION.search(source.read_text())
    ]


def passes(job: Job, folder: Path, passed: Path) -> bool:
    """Runs the job in `folder`, unless `passed` has its verdict, and prints what it finds."""
    main, compiler, lines = job.sources[0], job.compiler, []
    if len(job.sources) > 1:
        main = folder / f"joined-{hashlib.sha256(repr(job).encode()).hexdigest()[:12]}.cpp"
        texts = {source: source.read_text().removesuffix("\n").split("\n") for source in job.sources}
        main.write_text("".join(f"{line}\n" for text in texts.values() for line in text))
        lines = [f"{source}:{number + 1}" for source, text in texts.items() for number in range(len(text))]
        compiler += ("-iquote", os.path.commonpath(job.sources))

    _, *inputs = shlex.split(output_of(*compiler, "-M", main, cwd=folder).replace("\\\n", " ")) or [""]
    unit = Unit(main, " ".join(compiler), tuple(folder / name for name in inputs))
    marker = passed / fingerprint(unit, repr([_configuration(), job.options]))
    if marker.exists():
        return True

    command = [*_COMMAND, f"--config-file={ROOT / '.clang-tidy'}", *job.options, str(main), "--", *compiler[1:]]
    result = subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if result.returncode != 0:
        place = rf"{re.escape(str(main))}:(\d+)"
        findings = re.sub(place, lambda found: lines[int(found[1]) - 1], result.stdout) if lines else result.stdout
        print(as_checkout_paths(findings), flush=True)
    elif inputs:  # Without them, a change to a header would go unseen.
        passed.mkdir(parents=True, exist_ok=True)
        marker.touch()
    say(f"clang-tidy: {job.name} {'passed' if result.returncode == 0 else 'FAILED'}")
    return result.returncode == 0


def fingerprint(unit: Unit, configuration: str) -> str:
    """A hash of all that decides the verdict. It leaves out where the checkout is, so that clones share results."""
    contents = sorted({_content_hash(path) for path in (unit.source, *unit.inputs)})
    description = "\n".join([configuration, unit.command.replace(str(WORKSPACE), ""), *contents])
    return hashlib.sha256(description.encode()).hexdigest()


@cache
def _configuration() -> str:
    return repr([_COMMAND, output_of("clang-tidy", "--version").splitlines()[0], (ROOT / ".clang-tidy").read_text()])


def _content_hash(path: Path) -> str:
    return _hash_of_version(path, path.stat().st_ctime_ns)


@cache
def _hash_of_version(path: Path, _changed_at: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _targets(build_folder: Path) -> dict[tuple[str, tuple[str, ...]], list[Path]]:
    """The files of each target, by its name and their compiler and flags."""
    targets = defaultdict(list)
    for entry in json.loads((build_folder / "compile_commands.json").read_text()):
        *compiler, _o, output, _c, _source = shlex.split(entry["command"])
        name = output.partition("CMakeFiles/")[2].partition(".dir/")[0]
        targets[name, tuple(compiler)].append(Path(entry["file"]))
    return targets
