"""Running a classifier: its labels, its augmentation, its predictions and their accuracy."""
