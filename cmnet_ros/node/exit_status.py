"""The exit statuses that tell the launch file whether to respawn a node."""

START_FAILED = 1
"""An invalid setting or installation, which a restart would only repeat."""

CRASHED = 70
"""An unhandled exception after a successful start: EX_SOFTWARE of sysexits.h."""
