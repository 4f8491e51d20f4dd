site_name: llmbay
site_description: The layer between a Python program and its language models
use_directory_urls: false   # The built site can then be read from the disk; only search needs a server.

theme:
  name: material
  font: false  # The default fonts would come from another host.
  icon: {logo: material/swap-horizontal}
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      accent: teal
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      accent: teal
      toggle: {icon: material/weather-sunny, name: Switch to light}
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
extra_css: [style.css]
extra: {generator: false}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [scripts/manual/hooks.py]
watch: [CHANGELOG.md, examples]
not_in_nav: /examples/

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [plugins/llm_local/src]  # It is not installed, since it needs PyTorch.
          options:
            docstring_section_style: list
            filters: ["!^_", "!^llmbay_", "!^model_(config|post_init)$"]
            heading_level: 3
            inherited_members: true
            line_length: 90
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Guide:
      - Start here: index.md
      - guide/first-call.md
      - guide/live-switch.md
      - guide/agent.md
      - guide/web-service.md
      - guide/kubernetes.md
      - guide/gateway.md
      - guide/migrating.md
      - guide/backend.md
      - guide/middleware.md
  - Topics:
      - Setting up: [install.md, settings.md, keys.md, files.md, cli.md]
      - Calling: [calls.md, errors.md, tools.md, embeddings.md, tokens.md, cost.md, batches.md]
      - Agents: [conversations.md, mcp.md]
      - Models: [providers.md, protocols.md, clouds.md, local.md, network.md, routing.md]
      - Production:
          - pools.md
          - limits.md
          - tenants.md
          - usage.md
          - cache.md
          - telemetry.md
          - gateway.md
          - models-page.md
      - Plugins: [backends.md, middleware.md, seams.md, testing.md]
  - Reference:
      - reference/settings.md
      - reference/commands.md
      - Python API:
          - reference/kernel.md
          - reference/messages.md
          - reference/conversations.md
          - reference/features.md
          - reference/testing.md
          - reference/plugins.md
          - reference/libraries.md
  - Project:
      - architecture.md
      - performance.md
      - accuracy.md
      - contributing.md
      - changelog.md
