site_name: fedgeom
site_dir: build/site
use_directory_urls: false  # So that the site also works from a disk.
exclude_docs: "*.py"
strict: true
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
theme:
  name: material
  font: false  # Nothing is fetched from elsewhere.
  features: [navigation.sections, content.code.copy]
markdown_extensions: [def_list, pymdownx.superfences, toc: {permalink: true}]
hooks: [docs/api_members.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            show_attribute_values: false
            show_labels: false
            separate_signature: true
            show_signature_annotations: true
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            line_length: 88
nav:
  - index.md
  - Tutorials: [tutorial.md, first-study.md]
  - How-to guides: [review.md, shipping.md, deployment.md, python.md, encoders.md, pixels.md, simulation.md, own-method.md]
  - Explanation:
      - results.md
      - privacy.md
      - methods/fedjoint.md
      - methods/private-fedjoint.md
      - methods/fedrg.md
      - methods/ggeur.md
      - methods/baselines.md
      - architecture.md
  - Reference: [commands.md, settings.md, api.md, data.md, output.md, glossary.md]
