"""Looking inside files and runs."""
