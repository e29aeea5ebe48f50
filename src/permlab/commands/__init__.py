"""The subcommands that need a model at hand."""
