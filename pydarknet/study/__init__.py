"""Tools for checking the numbers, and for seeing inside the loss."""
