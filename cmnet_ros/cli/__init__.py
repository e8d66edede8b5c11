"""The `cmnet` command: one module per subcommand, with lazy imports to keep --help fast."""
