"""The readers of the file formats. Each returns a DataFrame whose index holds the line numbers."""
