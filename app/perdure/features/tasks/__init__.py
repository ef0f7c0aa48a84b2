"""Looking into a task's board and evidence, and guiding it."""
