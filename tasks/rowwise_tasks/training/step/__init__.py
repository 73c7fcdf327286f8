"""One training step, from a batch's ids to the updated rows, and the learner that runs it."""
