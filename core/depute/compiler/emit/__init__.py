"""Turns lowered graphs into a file: instructions, the memory plan, guards and debug information."""
