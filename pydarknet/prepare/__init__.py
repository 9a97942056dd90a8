"""From annotations, or from a folder of labelled images, to the files that training reads."""
