"""From a network's outputs to objects, pictures and mAP."""
