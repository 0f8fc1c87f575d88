"""Tests of the MediaTek backend."""
