"""Times training beside the plain model and PyTorch peers. docs/performance.md has results."""
