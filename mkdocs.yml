site_name: leafcube
site_description: Ground, canopy and height cubes from ICESat-2 and GEDI, straight from object storage
strict: true
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - concepts.md
  - Heights:
      - hives.md
      - heights.md
      - metrics.md
      - change.md
      - cubes.md
      - tensors.md
      - plots.md
      - gis.md
  - Making hives:
      - ingest.md
      - ingest-files.md
      - writing.md
      - pyramids.md
  - Scaling:
      - scaling.md
      - dask.md
      - export.md
      - training.md
  - Other arrays:
      - zarr.md
      - encodings.md
      - asdf.md
  - Reference:
      - migrating.md
      - limits.md
      - accuracy.md
      - performance.md
      - api.md
      - architecture.md
