site_name: popout
site_description: Salient object detection for Python.
strict: true
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_missing_params: false }
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - installation.md
  - Removing backgrounds:
      - predict.md
      - directories.md
      - images.md
      - python.md
      - choosing.md
      - saliency.md
      - edges.md
      - product-shots.md
      - video.md
      - rembg.md
  - Deploying:
      - devices.md
      - serving.md
      - browser.md
      - clusters.md
  - Training and evaluating:
      - data.md
      - finetuning.md
      - training.md
      - recipes.md
      - own-decoder.md
      - scoring.md
      - reports.md
  - Models:
      - models.md
      - comparison.md
      - speed.md
      - papers.md
      - model-files.md
  - Reference:
      - reference/cli.md
      - reference/python.md
      - reference/training.md
      - troubleshooting.md
  - Development:
      - architecture.md
      - contributing.md
