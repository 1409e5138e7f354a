"""Many runs on one cluster, and what can be said over them."""
