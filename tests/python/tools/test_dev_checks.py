"""The shortcuts that make the checks quick must not let a fault through."""

import subprocess
import sys

import pytest

from tools.dev import googletest, tidy
from tools.dev.build import parallel_test_count
from tools.paths import ROOT

LIBRARY = "#pragma once\nnamespace library {\nint helper();\n}\n"
CLEAN = '#include "library.h"\nusing library::helper;\nint last() { return helper(); }\n'


def tidy_passes(folder, **texts):
    for name, text in ({"library_h": LIBRARY, "last_cpp": CLEAN} | texts).items():
        (folder / name.replace("_", ".")).write_text(text)
    jobs = tidy.jobs_for("target", [folder / "first.cpp", folder / "last.cpp"], ("c++", "-std=c++20"))
    verdicts = [tidy.passes(job, folder, folder / "passed") for job in jobs]
    return all(verdicts)


@pytest.mark.parametrize(
    ("name", "text", "check"),
    [
        ("first", '#include "library.h"\nusing library::helper;\n', "misc-unused-using-decls"),
        ("first", "#ifndef A\n#ifndef A\n#endif\n#endif", "readability-redundant-preprocessor"),
        ("last", "\ntypedef int Number;\n", "modernize-use-using"),
    ],
)
def test_a_finding_in_joined_files_is_reported_at_its_own_line(name, text, check, tmp_path, capsys):
    assert not tidy_passes(tmp_path, **{"first_cpp": "int first();", f"{name}_cpp": text})
    (finding,) = [line for line in capsys.readouterr().out.splitlines() if check in line]
    assert finding.startswith(f"{tmp_path}/{name}.cpp:2:")


def test_joined_files_are_checked_again_when_a_header_changes(tmp_path, capsys):
    for was_run in (True, False):
        assert tidy_passes(tmp_path, first_cpp="int first();")
        assert ("target passed" in capsys.readouterr().err) == was_run
    assert not tidy_passes(tmp_path, first_cpp="int first();", library_h="namespace library {}")


@pytest.mark.parametrize("ending", ["pass", "sys.exit(1)", "os.kill(os.getpid(), 9)"])
def test_every_shard_of_the_cpp_tests_counts(ending, capsys):
    script = f"""
import os, sys
index, count = int(os.environ["GTEST_SHARD_INDEX"]), int(os.environ["GTEST_TOTAL_SHARDS"])
print("shard", index, flush=True)
if index == count - 1: {ending}
"""
    assert googletest.run([sys.executable, "-c", script], []) == (ending != "pass")
    shards = [line for line in capsys.readouterr().out.splitlines() if line.startswith("shard")]
    assert sorted(shards) == [f"shard {index}" for index in range(parallel_test_count())]


@pytest.mark.parametrize("failing", ["nothing", "setup python", "neon --compile-only", "lint", "docs", "test"])
def test_ci_fails_with_any_stage_and_gives_the_times(failing, tmp_path):
    (tmp_path / ".ci").mkdir()
    (tmp_path / ".ci" / "run").write_text((ROOT / ".ci" / "run").read_text())
    (tmp_path / "dev").write_text(f'#!/bin/sh\ntest "$*" != "{failing}"\n')
    (tmp_path / "dev").chmod(0o755)
    result = subprocess.run(["bash", tmp_path / ".ci" / "run"], capture_output=True, text=True)
    assert (result.returncode == 0) == (failing == "nothing") == ("FAILED" not in result.stderr)
    assert " s  ./dev setup system\n" in result.stderr
    assert result.stderr.endswith(" s  in all\n")
