site_name: dagselect
site_description: Choose regression controls from a causal graph, then estimate and audit.
site_dir: build/site
use_directory_urls: false
strict: true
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
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/reference/runtime_signatures.py]
            docstring_style: numpy
            docstring_section_style: list
            # Griffe finds no constructor in a NamedTuple. tests/test_api.py checks parameters.
            docstring_options:
              warn_unknown_params: false
            filters: ["!^_", "!^to_blocks$"]
            inherited_members: false
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Recipes:
      - recipes/cohort.md
      - recipes/programme-evaluation.md
      - recipes/panel.md
      - recipes/instrument.md
      - recipes/replication-package.md
  - Graphs:
      - graphs.md
      - verdicts.md
      - queries.md
      - partial-graphs.md
      - widgets.md
  - Estimation:
      - data.md
      - missing-values.md
      - estimators.md
      - estimands.md
      - standard-errors.md
      - panels.md
      - instruments.md
      - mediation.md
      - dml.md
      - sensitivity.md
      - large-data.md
  - Comparisons, audits and reports:
      - comparing.md
      - audits.md
      - scripts.md
      - scripts-r-python.md
      - tables-and-reports.md
      - command-line.md
  - Prediction and simulation:
      - prediction.md
      - form-and-breaks.md
      - sparsity.md
      - simulation.md
  - API reference:
      - Overview: api.md
      - reference/study.md
      - reference/graph.md
      - reference/effects.md
      - reference/audits.md
      - reference/data.md
      - reference/prediction.md
      - reference/sparsity.md
      - reference/simulation.md
      - reference/widgets.md
      - reference/examples.md
      - reference/errors.md
  - About:
      - coming-from.md
      - limits.md
      - figures.md
      - architecture.md
      - changelog.md
