"""Whether memory and disk level off under a load that leaves receipts behind."""

import time

from load import pipelined
from servers import HUGE_QUOTA, Relay

A_MINUTE = 10_000
SMALL_HISTORY = '[history]\nmax_bytes = "32MiB"'


def waves(minutes):
    """Each minute, holds a wave of mail and then drains it. Yields figures every fifth minute.

    No client retries, and the mail has no Date, so its receipts lapse after 15 minutes.
    """
    with Relay(quota=0, more=SMALL_HISTORY) as relay:
        start = time.monotonic()
        for minute in range(1, minutes + 1):
            relay.sandbox("settings", {"quota": 0})
            numbers = range((minute - 1) * A_MINUTE, minute * A_MINUTE)
            pipelined(relay.port, numbers, lambda _: "app@example.com")
            relay.sandbox("settings", {"quota": HUGE_QUOTA})
            relay.wait_for(numbers.stop)
            time.sleep(max(0, start + 60 * minute - time.monotonic()))
            if minute % 5 == 0:
                status = relay.status()
                yield (
                    minute,
                    f"{status['spool']['receipts']:,}",
                    f"{relay.mib('VmRSS'):.0f}",
                    f"{relay.disk_mib():.0f}",
                    f"{status['history']['bytes'] / 2**20:.0f}",
                )
