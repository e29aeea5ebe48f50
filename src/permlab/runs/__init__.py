"""A run's folder, identity and result. Free of torch."""
