"""Runs the code blocks of a page. "The manual" in docs/internals/development.md says what each kind of block means."""

import ast
import contextlib
import dataclasses
import doctest
import functools
import io
import itertools
import json
import re
import shlex
import subprocess
import warnings
from pathlib import Path

from markdown_it import MarkdownIt

import boxwright
from boxwright import _native
from boxwright._cli.main import main
from tools.paths import ROOT

_SOURCE_FOLDERS = ("apps", "cmake", "examples", "include", "python", "src", "tests", "tools")
_SOURCE_SUFFIXES = (".c", ".cmake", ".cpp", ".def", ".h", ".hpp", ".inc", ".py", ".txt")
_OUR_WARNINGS = (boxwright.FallbackWarning, boxwright.RecompileWarning)


@dataclasses.dataclass
class Block:
    line: int
    language: str
    title: str | None
    comment: str  # The HTML comment just before it.
    code: str
    output: str | None = None
    error: str | None = None


def blocks_in(markdown):
    """A block that shows an output or an error becomes part of the one before it."""
    blocks = []
    for before, token in itertools.pairwise([None, *MarkdownIt().parse(markdown)]):
        line = token.map and token.map[0] + 1
        assert token.type != "code_block", f"line {line}: fence the indented block, and name its language"
        if token.type != "fence":
            continue
        language, title = re.match(r'(\S*)(?: title="(.+)")?', token.info).groups()
        comment = before and before.type == "html_block" and re.fullmatch(r"<!-- (.+) -->\s*", before.content)
        if title in ("Output", "Error"):
            setattr(blocks[-1], title.lower(), token.content)
        else:
            blocks.append(Block(line, language, title, comment[1] if comment else "", token.content))
    return blocks


def run_page(markdown, names, shell_variables):
    """Runs in the current folder. `names` are the globals of the page's Python."""
    blocks = blocks_in(markdown)
    for place, block in enumerate(blocks):
        try:
            _check(block, blocks[place + 1 :], names, shell_variables)
        except Exception as error:
            raise AssertionError(f"the block at line {block.line} fails: {type(error).__name__}: {error}") from error


def _check(block, later, names, shell_variables):
    if re.fullmatch(r"not run: \S.*", block.comment):
        if block.language == "python":
            ast.parse(block.code)
    elif block.title:
        assert any(block.title in each.code and not each.comment for each in later), f"nothing uses {block.title}"
        Path(block.title).write_text(block.code)
    elif block.language in ("c", "cmake", "cpp") or block.comment == "quoted":
        for passage in re.split(r"^ *\.\.\.\n", block.code, flags=re.MULTILINE):
            assert _words(passage) in _source(), f"this is not in the source:\n{passage}"
    elif block.language == "python":
        _run(block, lambda: exec(compile(block.code, "example.py", "exec"), names))
    elif block.language == "sh":
        _run(block, lambda: _run_commands(block.code, shell_variables))
    elif block.language == "ir":
        _native.verify_graph(_native.parse_graph(block.code))
    elif block.language == "json":
        json.loads(block.code)
    else:
        assert block.language == "text", f"a block of '{block.language}' cannot run; say why with <!-- not run: ... -->"


def _run(block, action):
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(record=True) as warned:
        for category in _OUR_WARNINGS:
            warnings.simplefilter("always", category)
        try:
            action()
        except boxwright.Error as error:
            if block.error is None:
                raise
            _assert_shown(block.error, str(error))
        else:
            assert block.error is None, "it does not raise the error that the page shows"
    ours = "".join(f"{each.message}\n" for each in warned if each.category in _OUR_WARNINGS)
    if block.output is None:
        assert not ours, f"the page does not show this warning:\n{ours}"
    else:
        _assert_shown(block.output, ours + printed.getvalue())


def _assert_shown(shown, found):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    is_same = doctest.OutputChecker().check_output(shown.strip(), f"{found.strip()} ", flags)
    assert is_same, f"the page shows\n{shown}\nbut it gives\n{found}"


def _run_commands(script, variables):
    """`boxwright` runs in this process, which has imported PyTorch already and has the small models."""
    for is_ours, lines in itertools.groupby(script.splitlines(), lambda line: line.startswith("boxwright ")):
        if is_ours:
            for line in lines:
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
        else:
            command = ["bash", "-e", "-o", "pipefail", "-c", "\n".join(lines)]
            result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
            assert result.returncode == 0, result.stdout + result.stderr
            print(result.stdout, end="")


def _words(code):
    return " ".join(code.split())


@functools.cache
def _source():
    files = (file for folder in _SOURCE_FOLDERS for file in (ROOT / folder).rglob("*"))
    return "\n".join(_words(file.read_text()) for file in files if file.suffix in _SOURCE_SUFFIXES)
