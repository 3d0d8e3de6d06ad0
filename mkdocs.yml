site_name: gaitfast
site_description: Fast gait recognition in PyTorch
site_dir: build/site
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
      - opengait.md
  - Guides:
      - data.md
      - images.md
      - training.md
      - evaluation.md
      - protocols.md
      - embeddings.md
      - video.md
      - identify.md
      - generation.md
      - export.md
      - papers.md
      - ops.md
      - pooling.md
  - Methods:
      - gaitnet.md
      - mvgsr.md
      - pretrained.md
  - Reference:
      - commands.md
      - api.md
      - stores.md
      - runs.md
      - performance.md
      - gpu.md
  - Development:
      - architecture.md
      - contributing.md
