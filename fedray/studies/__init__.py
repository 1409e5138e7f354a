"""Studies and searches: many runs on one cluster, with their summaries and reports."""
