"""One step of the day/dream rule, and one loop that repeats it between hooks."""
