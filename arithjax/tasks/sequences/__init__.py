"""Tasks on tokens, and those that arithjax ships."""
