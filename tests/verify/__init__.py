"""Tests of the accuracy checks that export runs."""
