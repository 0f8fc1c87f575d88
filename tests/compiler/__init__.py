"""Tests of export: capture, dynamic shapes, control flow, state and the emitted file."""
