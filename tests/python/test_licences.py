"""Whatever goes into the programs has its notice in licenses/, under the name of its repository."""

import os
import re
from pathlib import Path

from saving import installed
from tools.dev.build import host_build
from tools.paths import ROOT

NOTICES = {path.stem for path in (ROOT / "licenses").iterdir()}
# These come with nanobind and with the compiler, and not through cmake/dependencies.cmake.
NOT_DECLARED = {"nanobind", "robin-map", "libstdc++"}


def declared(kind):
    """The name and the arguments of each call of that function."""
    files = [ROOT / "CMakeLists.txt", *ROOT.glob("cmake/*.cmake"), *ROOT.glob("apps/*/CMakeLists.txt")]
    text = "\n".join(path.read_text() for path in [*files, ROOT / "python" / "bindings" / "CMakeLists.txt"])
    return re.findall(rf"^ *boxwright_{kind}\((\S+)\s([^)]*)\)", text, re.MULTILINE)


def test_each_library_has_a_notice_and_each_notice_a_library():
    libraries = declared("header_library") + declared("static_library")
    names = {re.search(r"REPOSITORY\s+\S+/(\S+)", arguments)[1] for _name, arguments in libraries}
    fonts = {arguments.partition("-")[0] for _name, arguments in declared("data_file")}
    assert names | fonts | NOT_DECLARED == NOTICES


def test_only_declared_libraries_are_linked():
    links = re.findall(
        r"^build \S*/(?:boxwright-run|_native\.\S+\.so): .*\n(?:  .*\n)*?  LINK_LIBRARIES = (.*)$",
        (host_build().folder / "build.ninja").read_text(),
        re.MULTILINE,
    )
    assert len(links) == 2
    linked = {re.sub(r"^(-l|lib)|\.(a|so)$", "", Path(word).name) for link in links for word in link.split()}
    others = {name for name in linked if not name.startswith("boxwright_")} - {"dl", "m", "pthread", "nanobind-static"}
    libraries = declared("static_library")
    companions = {
        name for _, text in libraries for words in re.findall(r"COMPANIONS ([a-z\d ]+)", text) for name in words.split()
    }
    assert others == {name for name, _ in libraries} | companions


def test_the_notices_are_installed_with_the_runner():
    folder = installed("share", "doc", "boxwright")
    for name in ("LICENSE", *(f"licenses/{name}" for name in os.listdir(ROOT / "licenses"))):
        assert (folder / name).read_bytes() == (ROOT / name).read_bytes()
