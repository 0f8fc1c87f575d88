site_name: depute
copyright: Copyright The depute authors. Apache-2.0.
site_dir: build/site
strict: true
# So that the site also opens from a folder, with no server.
use_directory_urls: false
hooks: [tools/manual.py]
watch: [README.md]

theme:
  name: material
  # Its fonts would come from another site.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

nav:
  - Overview: index.md
  - Getting started: getting-started.md
  - Models:
      - Exporting: exporting.md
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
      - Vulkan: backends/vulkan/index.md
      - Core ML: backends/coreml/index.md
      - MPS: backends/mps/index.md
      - Qualcomm: backends/qualcomm/index.md
      - MediaTek: backends/mediatek/index.md
      - Arm: backends/arm/index.md
      - Cadence: backends/cadence/index.md
      - Writing a backend: writing-a-backend.md
  - Reference:
      - Performance: performance.md
      - Operators: operators.md
      - The file format: format.md
      - Compatibility: compatibility.md
      - Architecture: architecture.md
