"""Python prefers the extension, `_native.so`, to this file. `_native.pyi` says what the extension holds."""

raise ImportError("boxwright: the extension has not been built; run `./dev python`, or `pip install .`")
