"""Wait for a condition that another thread or process brings about."""

import time

TIMEOUT_S = 90


def wait_until(condition, on_poll=lambda: None):
    """Poll `condition` and return its first truthy value."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f'the condition was not met within {TIMEOUT_S} s'
        on_poll()
        time.sleep(0.02)
    return value
