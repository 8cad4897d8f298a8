"""Error counts, confidence intervals, comparisons and results files."""
