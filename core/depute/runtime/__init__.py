"""Loading and running .pte files, on top of the C++ runtime. Nothing here imports torch."""
