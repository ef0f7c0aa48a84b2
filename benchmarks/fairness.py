"""How long one tenant's execution waits for a worker while another's fill the queue.

python -m benchmarks.fairness
"""

import time
from datetime import datetime
from statistics import median, quantiles

from benchmarks.stage import Stage, start_many

PROBES, GAP_SECONDS = 200, 0.15
"""Together as long as one of the busy tenant's runs, so that the probes see those end too."""


def wait_ms(api):
    time.sleep(GAP_SECONDS)
    ended = api.run(model="short", input="x")
    started = api.read(f"/v1/executions/{ended['id']}/events")["items"][1]
    assert started["type"] == "execution.started"
    waited = datetime.fromisoformat(started["at"]) - datetime.fromisoformat(ended["created_at"])
    return waited.total_seconds() * 1000


def main():
    with Stage() as stage:
        server = stage.perdure()
        busy = server.api.send_json("/v1/keys", name="busy", scopes=["run"], tenant="busy")["key"]
        alone = None
        for more in (0, 2000, 10_000):
            start_many(server.url, more, {"model": "slow", "input": "x"}, wait=0, key=busy)
            waits = [wait_ms(server.api) for _ in range(PROBES)]
            queued, alone = server.api.read("/v1/tenants/busy")["queued"], alone or median(waits)
            print(
                f"with {queued:,} of another's still queued: median {median(waits):.1f} ms,"
                f" 95th percentile {quantiles(waits, n=20)[-1]:.1f}: {median(waits) / alone:.2f}"
            )


if __name__ == "__main__":
    main()
