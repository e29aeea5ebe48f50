"""Turn the results of finished runs into tables, figures and pages. Only `inspection` imports torch."""
