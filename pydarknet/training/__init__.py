"""Training: the schedule, the loop, and checkpoints that resume exactly."""
