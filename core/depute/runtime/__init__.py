"""Running files. Nothing here imports torch."""
