site_name: orthofit
# `make docs` gathers the pages here.
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false

extra_css: [docs/site.css]
hooks: [scripts/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Coming from elsewhere: docs/equivalents.md
  - Examples: docs/examples.md
  - Matrices:
      - Solving: docs/solving.md
      - Constraints and penalties: docs/constraints.md
      - Sparse matrices and smoothers: docs/sparse.md
      - Projections and stacks: docs/geometry.md
      - Differences from NumPy: docs/differences.md
  - Regression:
      - Models: docs/models.md
      - Formulas and splines: docs/formulas.md
      - Fixed effects and inference: docs/inference.md
      - Panels and few clusters: docs/panels.md
      - Instruments: docs/instruments.md
      - Terms, means and slopes: docs/questions.md
      - Outliers, quantiles and errors in x: docs/robust.md
      - Penalties and cross-validation: docs/selection.md
      - Many fits: docs/many.md
      - Cubes and xarray: docs/cubes.md
      - Streams and Dask: docs/streaming.md
      - scikit-learn: docs/sklearn.md
  - Reference:
      - API: docs/api.md
      - Rank and noise: docs/rank.md
      - Accuracy: docs/accuracy.md
      - Benchmarks: docs/benchmarks.md
      - Stored form: docs/storage.md
      - Changelog: CHANGELOG.md
  - Contributing:
      - Architecture: docs/architecture.md
      - Development: docs/development.md
