"""From results on disk to a table, figures and a page. Free of torch."""
