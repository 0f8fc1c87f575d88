"""From an ExportedProgram to a .pte file."""
