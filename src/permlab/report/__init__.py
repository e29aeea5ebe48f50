"""Turn the results of finished runs into tables, figures and pages, without importing torch."""
