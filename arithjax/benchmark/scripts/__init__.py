"""Programs as users write them, each timed in a new process. They print their results as JSON."""
