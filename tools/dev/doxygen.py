"""A hook of MkDocs that adds Doxygen's pages to the site, where links to them are checked like any other."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

from tools.paths import ROOT


def on_files(files: Files, config: MkDocsConfig) -> None:
    with tempfile.TemporaryDirectory() as folder:
        settings = f'@INCLUDE = docs/Doxyfile\nOUTPUT_DIRECTORY = "{folder}"\n'
        if subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT).returncode != 0:
            raise PluginError("Doxygen found a fault in the comments of include/")
        for path in filter(Path.is_file, Path(folder).rglob("*")):
            files.append(File.generated(config, str(path.relative_to(folder)), content=path.read_bytes()))
