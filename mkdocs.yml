site_name: elsewise
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
theme:
  name: material
  font: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Shared options join a function's signature and docstring when it is imported.
            force_inspection: true
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            show_bases: false
            separate_signature: true
            heading_level: 3
nav:
  - Home: README.md
  - docs/tutorials.md
  - Manual:
      - docs/data.md
      - docs/sensors.md
      - docs/feedback.md
      - docs/robots.md
      - docs/commands.md
      - docs/why.md
      - docs/design.md
      - docs/tracks.md
      - docs/states.md
      - docs/hidden.md
      - docs/counterfactual.md
      - docs/actions.md
      - docs/planner.md
      - docs/backbones.md
      - docs/machines.md
      - docs/method.md
      - docs/worlds.md
      - docs/results.md
  - docs/api.md
  - Benchmarks:
      - benchmarks/README.md
      - benchmarks/performance.md
      - benchmarks/worlds.md
  - Development:
      - CONTRIBUTING.md
      - docs/architecture.md
      - CHANGELOG.md
