"""The parts of PgQueuer that engine/queue overrides, imitates or queries are as it expects.

If a new version fails this, read what changed, adapt `pgqueuer_internals.py`, `jobs.py` or the
migrations, and only then update the hash.
"""

import hashlib
import inspect

import pytest
from pgqueuer import Job, Queries, QueueManager
from pgqueuer.adapters.persistence.qb import QueryBuilderEnvironment
from pgqueuer.core import buffers, listeners

from tests.rig.flows import flow

RELIED_ON = {
    QueueManager.run: "dc0812bf204d",
    QueueManager.fetch_jobs: "9f9299a70412",
    QueueManager._dispatch: "d1e593b6fb7a",
    QueueManager._effective_dequeue_timeout: "d3f09d8b2b18",
    QueueManager._run_periodic_health_check: "8d03a6363f74",
    Queries.dequeue: "921238e54800",
    QueryBuilderEnvironment.build_install_query: "3fddef374df3",
    Job: "0093272191b4",
    buffers: "260192be17b4",
    listeners: "a7537ab840c9",
}


def hash_source(part):
    return hashlib.sha256(inspect.getsource(part).encode()).hexdigest()[:12]


@pytest.mark.parametrize("part", RELIED_ON, ids=lambda part: part.__name__)
def test_what_the_queue_relies_on_has_not_changed(part):
    assert hash_source(part) == RELIED_ON[part]


def test_pgqueuers_own_variables_do_not_move_its_tables(spawn):
    server = spawn(PGQUEUER_PREFIX="other_", PGQUEUER_SCHEMA="other", QUEUE_TABLE="jobs").start()
    id = server.api.create(flow=flow({"sleep": 0.1}))
    assert server.api.finish(id)["status"] == "completed"
