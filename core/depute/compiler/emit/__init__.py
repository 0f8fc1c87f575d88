"""From lowered graphs to a file: instructions, the memory plan, guards and debug information."""
