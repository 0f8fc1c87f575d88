"""Tests of partitioning and of the partitioners that wrap others."""
