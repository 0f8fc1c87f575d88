site_name: depute
copyright: Copyright The depute authors. Apache-2.0.
site_dir: build/site
strict: true
# Links name .html files, so the site also opens from a folder, with no server.
use_directory_urls: false
hooks: [tools/manual.py]
watch: [README.md]

theme:
  name: material
  # The theme would load its fonts from another site.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core, backends/*]
          options:
            # The source is parsed, not imported, so the site builds without torch or the runtime.
            # Lazy exports are found through their imports under `if TYPE_CHECKING`.
            allow_inspection: false
            extensions: [tools/manual_attributes.py]
            filters:
              - "!^_"
              - "^__(call|iter)__$"
              # These have no underscore because other modules use them, but they are not public.
              - "!^(T|chain_from|limit|reads_all|roles|soc_model|stores)$"
              - "!^(graph_count|graph_name|int8_cache|shared_crc|shared_key)$"
            heading_level: 2
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_root_members_full_path: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

nav:
  - Overview: index.md
  - Getting started: getting-started.md
  - Platforms: platforms.md
  - Models:
      - Exporting: exporting.md
      - Tasks from Hugging Face: tasks.md
      - Verification: verification.md
      - Quantization: quantization.md
      - Language models: language-models.md
      - Training on the device: training.md
      - Profiling and debugging: profiling.md
      - Moving from ExecuTorch: executorch.md
  - Apps:
      - Running: running.md
      - Safety: safety.md
      - C and C++: c.md
      - Android and Java: android.md
      - iOS: ios.md
      - Microcontrollers: microcontrollers.md
  - Backends:
      - Choosing backends: backends.md
      - XNNPACK: backends/xnnpack/index.md
      - OpenVINO: backends/openvino/index.md
      - Vulkan: backends/vulkan/index.md
      - Core ML: backends/coreml/index.md
      - MPS: backends/mps/index.md
      - Qualcomm: backends/qualcomm/index.md
      - MediaTek: backends/mediatek/index.md
      - Arm: backends/arm/index.md
      - Cadence: backends/cadence/index.md
      - Writing a backend: writing-a-backend.md
  - Reference:
      - API for users: api.md
      - API for backend vendors: backend-api.md
      - Performance: performance.md
      - Operators: operators.md
      - The file format: format.md
      - Compatibility: compatibility.md
      - Architecture: architecture.md
