"""Darknet in Python."""
