"""Reading a file or data in memory: `read` gives a DataFrame, and a `Schema` turns that into rows."""
