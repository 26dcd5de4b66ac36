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
              warn_unknown_params: false  # keywords that are typed with Unpack
            filters: ["!^_"]
            heading_level: 3
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Recipes:
      - forest.md
      - change.md
      - biomass.md
      - ice.md
      - training.md
      - arrays.md
  - Measuring:
      - concepts.md
      - hives.md
      - heights.md
      - metrics.md
      - datums.md
      - cubes.md
      - tensors.md
      - patches.md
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
