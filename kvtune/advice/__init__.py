"""What to deploy, and why: the work behind `recommend`, `size`, `simulate` and `explain`."""
