"""The checks of `cmnet doctor`. Each package under test is imported in a subprocess."""
