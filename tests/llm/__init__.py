"""Tests of exporting language models and generating text."""
