"""Verification: whether an exported file gives the answer of the user's model.

It asks three questions, and each has its own reference:

- `capture`: does our graph, after every exact rewrite, compute what the eager model does?
- `lowering`: does the file compute what that graph does?
- `loss`: where precision was lowered, how far is the file from the float model?

`check` asks them in turn. The other modules supply inputs, references and tolerances, and locate
the cause of a failure.
"""
