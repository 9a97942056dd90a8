"""Darknet's files: .cfg, .data, .names, image lists, labels and .weights."""
