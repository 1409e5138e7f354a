"""Images with a class to predict."""
