"""The compiler, which turns a PyTorch model into a .pte file.

A model passes through the folders in this order: capture, passes, lowering (which uses
decompositions) and emit. They share the data structures in ir. `api` and `staged` drive them.
"""
