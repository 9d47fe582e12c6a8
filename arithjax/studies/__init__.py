"""For each paper: its runs, its published values, its claims and its report."""
