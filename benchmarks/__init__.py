"""Benchmarks of depute against ExecuTorch, ONNX Runtime and llama.cpp. `make bench` runs them."""
