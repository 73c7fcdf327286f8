site_name: Rowwise
site_description: Row-sparse Keras optimizers for large embedding tables, and a service that trains with them.
site_dir: build/site
strict: true
use_directory_urls: false # So that links also work from the disk. Search needs a server.

exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # No request leaves the site.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [style.css]

plugins:
  - search

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - concepts.md
  - Train:
      - jobs.md
      - data.md
      - features.md
      - side-files.md
      - models.md
      - trees.md
      - metrics.md
      - optimizers.md
      - checkpoints.md
      - sweeps.md
      - keras-models.md
      - custom-models.md
  - Use a model:
      - predicting.md
      - recommending.md
      - next-item.md
      - large-catalogs.md
      - serving.md
      - nightly.md
  - Interfaces:
      - dashboard.md
      - commands.md
      - client.md
      - api.md
  - Keras:
      - plugin.md
      - moving.md
  - Scale and operate:
      - accelerators.md
      - distribution.md
      - operations.md
      - teams.md
  - Look up:
      - troubleshooting.md
      - reference.md
      - performance.md
  - Develop:
      - architecture.md
      - contributing.md
