"""Tests of the native tokenizer and chat templates."""
