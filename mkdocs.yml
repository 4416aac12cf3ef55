site_name: rdbench_jax
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
  navigation_depth: 3
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Jobs: [training.md, sweeps.md, custom.md, audits.md, predict.md, library.md, extending.md, launch.md]
  - Reference: [methods.md, results.md, definitions.md, data.md, models.md, performance.md, api.md]
  - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: __all__
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
