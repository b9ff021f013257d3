# `make docs` gathers the pages in build/manual, in the repository's own layout, so that one
# relative link works both there and in the site.
site_name: pdejax
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false # The site opens from the disk, without a server.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocs-jupyter:
      include: ["*.ipynb"]
      cache: false
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_toc_entry: false
            show_source: false
            separate_signature: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false # Several arguments may share one description.
              returns_multiple_items: false
              returns_named_value: false

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - How-to guides:
      - docs/your-model.md
      - docs/your-loop.md
      - docs/evaluation.md
      - docs/robustness.md
      - docs/corruptions.md
      - docs/photographs.md
      - docs/tables.md
      - docs/solution.md
  - Notebooks:
      - notebooks/your_own_model.ipynb
      - notebooks/half_moon.ipynb
      - notebooks/laplacians.ipynb
      - notebooks/learned_diffusion.ipynb
  - Reference:
      - docs/results.md
      - docs/methods.md
      - docs/method.md
      - docs/pde-plus.md
      - docs/equation.md
      - docs/theory.md
      - docs/runs.md
      - docs/data.md
      - docs/api.md
      - docs/docstrings.md
      - docs/performance.md
      - docs/development.md
