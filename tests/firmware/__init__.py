"""Tests of bare-metal and selective builds."""
