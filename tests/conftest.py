import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.rig.hosting import HostedPostgres
from tests.rig.processes import Process
from tests.rig.storage import Cluster, Redis
from tests.rig.workspaces import Space
from tests.rig.world import World

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
Process.may_fork = True
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
# On a busy machine, several threads spin while they wait for each other.
os.environ["LLAMA_ARG_THREADS"] = "1"
UNIT_FOLDERS = ("config", "core", "engine", "observability", "runtime", "testing")
"""Those of `make quick`. The others start programs, download, or take seconds to import."""
TESTS = Path(__file__).parent


def pytest_ignore_collect(collection_path, config):
    is_slow = collection_path.parent == TESTS and collection_path.name not in UNIT_FOLDERS
    return True if is_slow and config.option.markexpr == "quick" else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every optional program, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("PERDURE_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skips are not allowed: {report.longrepr}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        uses_a_server = {"cluster", "hosted", "redis", "outside"} & set(item.fixturenames)
        is_a_unit = any(item.path.is_relative_to(TESTS / folder) for folder in UNIT_FOLDERS)
        if is_a_unit and not uses_a_server:
            item.add_marker("quick")


@pytest.fixture(scope="session")
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def hosted():
    hosted = HostedPostgres()
    yield hosted
    hosted.close()


@pytest.fixture
def redis():
    redis = Redis()
    yield redis
    redis.stop()


@pytest.fixture(scope="session")
def outside():
    world = World()
    yield world
    world.close()


@pytest.fixture
def world(outside):
    outside.reset()
    yield outside
    unused, refusals = len(outside.replies), outside.refusals
    outside.reset()
    assert not refusals, "a real provider would have refused a request, or the script raised"
    assert not unused, f"{unused} scripted replies were never asked for"


@pytest.fixture(scope="module")
def server(request, cluster, outside):
    """One for a module, which may extend its configuration in `configure(config, world)`."""
    config = outside.config()
    env = getattr(request.module, "configure", lambda *_: None)(config, outside) or {}
    server = Process(config, cluster.new_database(), **env)
    try:
        yield server.start()
    finally:
        server.close()


@pytest.fixture
def api(server, world):
    logged = len(server.log)
    yield server.api
    for status in ("queued", "running", "waiting"):  # or they would take the next test's replies
        for execution in server.api.read("/v1/executions", status=status)["items"]:
            server.api.send_json(f"/v1/executions/{execution['id']}/cancel")
    assert " ERROR " not in server.log[logged:], server.log[logged:]


@pytest.fixture
def spawn(cluster, world):
    """Makes processes that share one new database, for tests that kill them."""
    database, made = cluster.new_database(), []

    def spawn(config=None, **options):
        made.append(Process(config or world.config(), options.pop("database", database), **options))
        return made[-1]

    spawn.database = database
    yield spawn
    for process in made:
        process.close()


@pytest.fixture
def space(api):
    return Space(api)
