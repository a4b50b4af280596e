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
