"""The .pte and .ptd files."""
