"""Tests of the C SDK's archive and of the Java binding."""
