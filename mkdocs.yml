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
markdown_extensions: [pymdownx.superfences, toc: {permalink: true}]
nav:
  - index.md
  - Tutorials: [tutorial.md, first-study.md]
  - How to:
      - review.md
      - gains.md
      - shipping.md
      - deployment.md
      - encoders.md
      - simulation.md
      - own-method.md
      - clusters.md
      - pixels.md
      - presets.md
  - Reference: [commands.md, settings.md, api.md, data.md, tables.md, datasets.md, output.md, reports.md]
  - Explanation:
      - methods/fedjoint.md
      - methods/private-fedjoint.md
      - methods/fedrg.md
      - methods/ggeur.md
      - methods/sce.md
      - methods/fedavg.md
      - methods/baselines.md
      - privacy.md
      - architecture.md
  - Measurements: [comparison.md, audit-quality.md, performance.md, results.md]
