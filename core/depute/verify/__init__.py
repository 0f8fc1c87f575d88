"""Verification: does an exported file give the same answer as the user's model?

There are three checks, each with its own reference. `capture` compares the compiler's graph with
the eager model. `lowering` compares the file with that graph. `loss` compares a quantized or fp16
file with the float model.

`check` runs all three for `depute.export`, and `compare` is `depute.compare`. The other modules
supply inputs, references and tolerances, and locate the cause of a failure.
"""
