"""The simulation itself: plain Python, with no Ray and no files of its own."""
