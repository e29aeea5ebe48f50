"""Which rows must stay together, and which of them are held out."""
