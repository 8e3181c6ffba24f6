# `make docs` builds this into site/. docs/_mkdocs/hooks.py adds the home page, the examples and the API reference.
site_name: meters
site_description: Exact, cheap, typed statistics for PyTorch training runs
strict: true
use_directory_urls: false # So that site/index.html opens without a server.
hooks: [docs/_mkdocs/hooks.py]
watch: [README.md, meters]
exclude_docs: |
  /_mkdocs/*.py
  __pycache__/

nav:
  - Home: index.md
  - Measuring a run:
      - meters.md
      - recipes.md
      - metrics.md
      - integrations.md
      - sinks.md
      - ranks.md
      - Switching: switching.md
  - Reading logs:
      - One run: logs.md
      - runs.md
      - report.md
      - formats.md
      - plain-text.md
      - Trackers: trackers.md
  - Finding faults:
      - morning-after.md
      - health.md
      - health-rules.md
      - profiling.md
  - Reference:
      - command.md
      - records.md
      - glossary.md
      - performance.md
      - architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The theme's fonts would come from the network.
  icon:
    logo: material/gauge
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to the dark theme }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to the light theme }
extra_css: [_mkdocs/manual.css]
extra:
  polyfills: [search/from_disk.js] # Written by the hooks.

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search:
      # `TrainMeter.update_stats(loss=x)` and `--fail-on` fall into words, and `update_stats` stays one.
      separator: '[\s\-,:;=\[\]()"`/{}*]+|\.(?!\d)'
      # No stemmer: queries aren't stemmed, so "padding" and `update_stats` would find nothing.
      pipeline: [stopWordFilter, trimmer]
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true
