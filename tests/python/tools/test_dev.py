import hashlib
import os
import subprocess

import pytest

from tools.dev import system, tidy
from tools.paths import ROOT


def test_dev_python_is_transparent_to_its_caller(tmp_path):
    script = """
import os, subprocess, sys
print(os.getcwd(), sys.argv[1:], flush=True)
subprocess.run(["python", "-c", "import boxwright._native; print(boxwright.__file__)"])
sys.exit(7)
"""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [ROOT / "dev", "python", "-", "--help", "two words"]
    result = subprocess.run(command, input=script, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.stdout == f"{tmp_path} ['--help', 'two words']\n{ROOT}/python/boxwright/__init__.py\n"
    assert result.returncode == 7


def test_without_the_right_to_install_a_package_it_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(system.DevError, match=r"sudo apt-get install ninja-build$"):
        system.require(*system.missing("ninja-build"))


def test_a_clang_tidy_verdict_depends_on_all_that_it_read(tmp_path):
    def fingerprint(name, source="int a;", header="int b;", command="c++ -O1", checks="bugprone-*"):
        (tmp_path / f"{name}.cpp").write_text(source)
        (tmp_path / f"{name}.h").write_text(header)
        return tidy.fingerprint(tidy.Unit(tmp_path / f"{name}.cpp", command, (tmp_path / f"{name}.h",)), checks)

    original = fingerprint("original")
    assert fingerprint("clone") == original
    for change in ("source", "header", "command", "checks"):
        assert fingerprint(change, **{change: "changed"}) != original


def configure_with_no_library_installed(folder, script="dependencies", then=""):
    """Run a script from cmake/ with `folder`/remote standing in for GitHub."""
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(user CXX)\ninclude({ROOT}/cmake/{script}.cmake)\n{then}\n"
    )
    redirect = {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{folder.as_uri()}/remote/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/",
    }
    hide_headers = [f"-DCMAKE_FIND_ROOT_PATH={folder}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-GNinja", "-S", folder, "-B", folder / "build", *hide_headers]
    return subprocess.run(command, env=os.environ | redirect, capture_output=True, text=True)


def test_a_library_that_cannot_be_fetched_is_named_by_its_package(tmp_path):
    result = configure_with_no_library_installed(tmp_path)
    assert result.returncode != 0
    assert "sudo apt-get install libhwy-dev" in result.stderr


def publish(folder, repository, tag):
    """Makes a repository whose header holds `tag` at that tag, and has changed since. Gives the tag's commit."""
    remote = folder / "remote" / f"{repository}.git"
    remote.mkdir(parents=True)

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(["git", *identity, *arguments], cwd=remote, check=True, capture_output=True, text=True)

    (remote / "header.h").write_text(tag)
    for step in (["init"], ["add", "."], ["commit", "-m", "Release"], ["tag", tag]):
        git(*step)
    (remote / "header.h").write_text("later")
    git("commit", "-am", "Go on")
    return git("rev-parse", tag).stdout.strip()


def test_a_library_that_is_not_installed_is_fetched_at_its_tag(tmp_path):
    tags = {"google/highway": "1.0.3", "nlohmann/json": "v3.11.2", "madler/zlib": "v1.3.1"}
    for repository, tag in tags.items():
        publish(tmp_path, repository, tag)
    result = configure_with_no_library_installed(tmp_path)
    assert result.returncode == 0, result.stderr
    fetched = {header.read_text() for header in (tmp_path / "build" / "fetched").glob("*/header.h")}
    assert fetched == set(tags.values())


def test_a_library_without_releases_is_fetched_at_a_commit(tmp_path):
    commit = publish(tmp_path, "someone/headers", "wanted")
    result = configure_with_no_library_installed(
        tmp_path, "fetching", f"boxwright_fetch(at someone/headers {commit} -)"
    )
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "build" / "fetched" / f"headers-{commit}" / "header.h").read_text() == "wanted"


@pytest.mark.parametrize("published", [b"glyphs", b"other glyphs", None])
def test_a_data_file_is_fetched_only_with_its_checksum(published, tmp_path):
    if published:
        (tmp_path / "published").write_bytes(published)
    source = f"URL {tmp_path.as_uri()}/published SHA256 {hashlib.sha256(b'glyphs').hexdigest()}"
    call = f"boxwright_data_file(FONT font.ttf FOLDER fonts {source} DEBIAN fonts-some)"
    result = configure_with_no_library_installed(tmp_path, "fetching", call)
    is_right = published == b"glyphs"
    assert (result.returncode == 0) == (tmp_path / "build" / "fetched" / "font.ttf").exists() == is_right
    assert ("sudo apt-get install fonts-some" in result.stderr) != is_right
