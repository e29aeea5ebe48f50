"""A reader for each format. Each gives a DataFrame whose index holds the line numbers."""
