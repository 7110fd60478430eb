site_name: boltz
# Set repo_url to have the site link to the code, the notebooks and the benchmarks.
strict: true
use_directory_urls: false # so that site/index.html opens without a server
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
nav:
  - index.md
  - tutorial.md
  - How to:
      - own-goodness.md
      - sweeps.md
      - training.md
      - inference.md
      - data.md
      - own-loop.md
      - accelerators.md
      - science.md
  - Reference:
      - models.md
      - commands.md
      - api.md
      - glossary.md
  - Methods and results:
      - mathematics.md
      - results.md
      - studies.md
exclude_docs: |
  *.py
  __pycache__
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/hooks.py]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # The public members of classes. The others are for the library's own use.
            filters:
              - ^(from_(arrays|edges|networkx|sklearn)|to_(arrays|dict|networkx)|lattice|choose_triplets)$
              - ^(goodness|log_prob|log_probs|log_conditionals|order|base|experts|edges|labels|layers)$
              - ^(schema|origin|ladder|replicas|units|groups|encode|decode|frame|strings|fitted|exact)$
              - ^(init|step|model|average|tuned|probabilities|per_character|misfits|mixed|passed)$
              - ^(fit|partial_fit|transform|gibbs|score|score_samples|model_|log_partition_|sample)$
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
