"""`./dev wheel`: manylinux wheels, from the host build's objects."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from tools.dev.build import PORTABLE_EXTENSION, PORTABLE_RUNNER, extension_build, host_build
from tools.dev.environment import CondaEnvironment, Environment
from tools.dev.system import DevError, output_of, run_step, say
from tools.paths import ROOT

GLIBC = "2.28"  # PyTorch's and NumPy's wheels need no less.
STABLE_ABI = "abi3"
_VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
_OLDEST_STABLE = "3.12"  # Before it, nanobind's core needs more than the limited API.
_HOST_VERSION = sysconfig.get_python_version()


def options_in(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev wheel", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "pythons",
        nargs="*",
        metavar="PYTHON",
        help=f"{', '.join(_VERSIONS)}; {STABLE_ABI}, for a wheel that runs and serves saved models on {_OLDEST_STABLE} "
        f"and any later one, but cannot compile; or all. The default is {_HOST_VERSION}.",
    )
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="the wheels' folder (default: dist)")
    parser.add_argument(
        "--host-glibc",
        action="store_true",
        help=f"link against this machine's glibc and not {GLIBC}: it needs no conda, but fewer systems take the wheel",
    )
    options = parser.parse_args(arguments)
    known = (*_VERSIONS, STABLE_ABI)
    if unknown := [name for name in options.pythons if name not in (*known, "all")]:
        raise DevError(f"wheel: expected any of {', '.join(known)} or all, but got '{unknown[0]}'")
    options.pythons = known if "all" in options.pythons else options.pythons or [_HOST_VERSION]
    if not options.host_glibc and not CondaEnvironment.installer():
        raise DevError(f"wheel: glibc {GLIBC} comes from conda-forge; install micromamba, or pass --host-glibc")
    return options


def old_system() -> CondaEnvironment:
    """What a wheel is linked against. Its libstdc++ is of the host's GCC, but was itself built for an old glibc."""
    gcc = output_of(os.environ.get("CXX", "c++"), "-dumpversion").strip().partition(".")[0]
    system = {"x86_64": "linux-64"}.get(platform.machine(), f"linux-{platform.machine()}")
    packages = (f"sysroot_{system}={GLIBC}", f"libstdcxx-devel_{system}={gcc}", "libgcc")
    environment = CondaEnvironment(f"conda-glibc-{GLIBC}-gcc-{gcc}", f"glibc {GLIBC}", *packages)
    environment.provide()
    return environment


def python_for(name: str) -> CondaEnvironment:
    version = _OLDEST_STABLE if name == STABLE_ABI else name
    environment = CondaEnvironment(f"conda-python-{version}", f"Python {version}", f"python={version}")
    environment.provide()
    return environment


def build(options: argparse.Namespace, tools: Environment) -> None:
    """Prints each wheel's path."""
    settings = {"BOXWRIGHT_OLD_SYSTEM": "" if options.host_glibc else str(old_system().folder)}
    host = host_build("host", **settings)
    host.make(PORTABLE_RUNNER, PORTABLE_EXTENSION)
    for name in options.pythons:
        bindings = host
        if name != _HOST_VERSION:
            stable = {"BOXWRIGHT_STABLE_ABI": "ON" if name == STABLE_ABI else "OFF"}
            bindings = extension_build(python_for(name), f"wheel-{name}", **settings, **stable)
            bindings.make(PORTABLE_EXTENSION)
        extension = bindings.program(PORTABLE_EXTENSION)
        _check_symbols(extension)
        with tempfile.TemporaryDirectory() as scratch:
            packed = _packed(name, extension, host.program(PORTABLE_RUNNER), Path(scratch), tools)
            wheel = _audited(packed, options.host_glibc, tools)
            options.output.mkdir(parents=True, exist_ok=True)
            print(shutil.copy(wheel, options.output), flush=True)


def _check_symbols(extension: Path) -> None:
    """Python's functions are left for the loader to find. So is any that glibc lacks, which auditwheel cannot see."""
    listed = [line.split() for line in output_of("nm", "--dynamic", "--undefined-only", extension).splitlines()]
    unbound = [name for kind, name in listed if kind == "U" and "@" not in name]
    if not unbound:
        raise DevError(f"wheel: nm could not read {extension}")
    if missing := [name for name in unbound if not name.startswith(("Py", "_Py"))]:
        raise DevError(f"wheel: the extension uses {', '.join(missing)}, which the glibc that it was linked with lacks")


def _packed(name: str, extension: Path, runner: Path, scratch: Path, tools: Environment) -> Path:
    """scikit-build-core gathers the package, its metadata and its licences as for `pip wheel`, but builds nothing."""
    digits = (_OLDEST_STABLE if name == STABLE_ABI else name).replace(".", "")
    abi = name if name == STABLE_ABI else f"cp{digits}"
    suffix = name if name == STABLE_ABI else f"cpython-{digits}-{platform.machine()}-linux-gnu"
    places = {extension: f"boxwright/_native.{suffix}.so", runner: "${SKBUILD_SCRIPTS_DIR}/boxwright-run"}
    settings = {
        "SKBUILD_WHEEL_CMAKE": "false",
        "SKBUILD_WHEEL_PLATLIB": "true",
        "SKBUILD_WHEEL_TAGS": f"cp{digits}-{abi}-linux_{platform.machine()}",
        "SKBUILD_WHEEL_FORCE_INCLUDE": ";".join(f"{file}={place}" for file, place in places.items()),
    }
    pip = ("-I", "-m", "pip", "wheel", "--quiet", "--disable-pip-version-check", "--no-deps", "--no-build-isolation")
    run_step(tools.python, *pip, "--wheel-dir", scratch, ROOT, env=os.environ | settings)
    (packed,) = scratch.glob("*.whl")
    return packed


def _audited(packed: Path, host_glibc: bool, tools: Environment) -> Path:
    """auditwheel gives the manylinux tag only if the programs keep to it."""
    folder, programs = packed.parent / "audited", tools.python.parent
    tag = () if host_glibc else ("--only-plat", f"--plat=manylinux_{GLIBC.replace('.', '_')}_{platform.machine()}")
    say(f"auditing {packed.name}")
    run_step(programs / "auditwheel", "repair", *tag, "--wheel-dir", folder, packed, env=tools.variables())
    (wheel,) = folder.glob("*.whl")
    # auditwheel copies in any other shared library that is needed, whose licence would be missing.
    with zipfile.ZipFile(wheel) as archive:
        if copied := [Path(name).name for name in archive.namelist() if ".libs/lib" in name]:
            raise DevError(f"wheel: these were linked as shared libraries, and must be static: {', '.join(copied)}")
    if f"-{STABLE_ABI}-" in wheel.name:
        run_step(programs / "abi3audit", "--strict", "--summary", wheel)
    return wheel
