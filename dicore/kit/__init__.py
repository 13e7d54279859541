"""Building blocks for algorithms. All of them can be captured by the engine."""
