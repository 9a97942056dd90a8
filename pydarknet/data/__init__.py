"""From a list of images to batches: the scan, decoding, augmentation and the loader."""
