# ./dev docs builds the site. Every warning is an error, and the site loads nothing from other hosts.
site_name: Boxwright
strict: true
use_directory_urls: false # So that the pages open from the disk.

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Its fonts come from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
extra:
  generator: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3

hooks: [tools/dev/doxygen.py]
exclude_docs: Doxyfile

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            members: false
            separate_signature: true

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
  - How-to guides:
      - In Python:
          - how-to/compile-a-model.md
          - how-to/use-torch-compile.md
          - how-to/use-yolo.md
          - how-to/check-the-results.md
          - how-to/make-it-faster.md
          - how-to/train-a-model.md
          - how-to/run-on-a-gpu.md
          - how-to/use-prompts.md
          - how-to/use-detection-ops.md
      - Deploying:
          - how-to/detect-from-photos.md
          - how-to/export-a-model.md
          - how-to/export-branches-and-loops.md
          - how-to/run-on-photos.md
          - how-to/run-on-videos.md
          - how-to/track-objects.md
          - how-to/quantize-a-model.md
          - how-to/evaluate-a-model.md
          - how-to/serve-a-model.md
          - how-to/call-from-cpp.md
          - how-to/use-your-own-server.md
      - Solving problems:
          - how-to/troubleshoot.md
          - how-to/avoid-recompiling.md
          - how-to/fix-fallbacks.md
          - how-to/write-an-adapter.md
  - Reference:
      - reference/python.md
      - reference/c-api.md
      - reference/command-line.md
      - reference/boxwright-run.md
      - reference/server.md
      - reference/environment.md
      - reference/ops.md
      - reference/numerics.md
      - reference/format.md
      - reference/performance.md
  - Internals:
      - internals/index.md
      - internals/glossary.md
      - internals/development.md
      - internals/adding-an-op.md
      - The parts:
          - internals/python-package.md
          - internals/capture.md
          - internals/guards.md
          - internals/lists.md
          - internals/branches-and-loops.md
          - internals/ir.md
          - internals/passes.md
          - internals/gradients.md
          - internals/fusion.md
          - internals/runtime.md
          - internals/cpu-kernels.md
          - internals/int8.md
          - internals/gpu.md
          - internals/tools.md
          - internals/server.md
