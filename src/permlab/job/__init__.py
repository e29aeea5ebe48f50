"""One resolved config, turned into objects, fitted, tested and audited."""
