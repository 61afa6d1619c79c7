"""libFuzzer on the graph text's parser and on the loader of .bxw files."""

from __future__ import annotations

import os
import subprocess

from tools.dev.build import FUZZER, sanitized_build, sanitizer_variables
from tools.dev.system import say
from tools.paths import CACHE

TARGETS = ("text", "file")

_LIMITS = ("-max_total_time=1800", "-rss_limit_mb=2048", "-timeout=60", "-max_len=16384")
_FLAGS = (*_LIMITS, "-print_funcs=0", "-print_final_stats=1")
# A valid model may ask for any amount. Refused, it must give the error that it would on a small machine.
_MEMORY_CAP = "allocator_may_return_null=1:max_allocation_size_mb=64"


def fuzz(target: str, arguments: list[str]) -> int:
    """Goes on from the corpus of earlier runs, or with files among the `arguments`, runs just those."""
    build = sanitized_build("address", for_fuzzing=True)
    build.make(FUZZER)
    corpus = CACHE / "fuzz" / target
    corpus.mkdir(parents=True, exist_ok=True)
    command = [str(build.program(FUZZER)), f"--target={target}", *_FLAGS, f"-artifact_prefix={corpus}-", *arguments]
    options = _MEMORY_CAP
    if not any(map(os.path.isfile, arguments)):
        options += ":malloc_context_size=2"  # Running the failed input alone gives the allocations' whole stacks.
        say(f"the corpus is {corpus}; an input that fails is written beside it")
        command += [f"--seed-into={corpus}", str(corpus)]
    return subprocess.call(command, env=sanitizer_variables(options))
