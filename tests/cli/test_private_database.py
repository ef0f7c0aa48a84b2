import os
import signal
import stat

from tests.rig import until
from tests.rig.processes import Api
from tests.rig.world import says


def postgres_pid(data):
    return int((data / "postgres" / "postmaster.pid").read_text().split()[0])


def share_data(process, data):
    (process.home / "data").symlink_to(data)
    return process


def test_it_keeps_its_data_and_its_key_and_is_shared_with_a_worker_but_no_server(spawn, world):
    world.script(says("kept"))
    server = spawn(database=None, workers=0, PERDURE_API_KEY=None).start()
    data = server.home / "data"
    assert stat.S_IMODE((data / "api.key").stat().st_mode) == 0o600
    key = (data / "api.key").read_text().strip()
    worker = share_data(spawn(database=None, command="worker"), data).start()
    with Api(server.url, key) as api:
        id = api.run(input="x")["id"]
        second = share_data(spawn(database=None), data).launch()
        assert second.process.wait(60) == 1
        assert "Another Perdure is using" in second.log
        assert worker.stop() == server.stop() == 0
        # What a power cut leaves: a pid file that names some other live process.
        (data / "postgres" / "postmaster.pid").write_text(f"{os.getpid()}\n")
        server.start()
        assert api.read(f"/v1/executions/{id}")["text"] == "kept"
    assert key not in server.log


def test_it_is_started_again_when_it_dies(spawn, world):
    world.script(says("back"))
    server = spawn(database=None).start()
    os.kill(postgres_pid(server.home / "data"), signal.SIGKILL)
    until(lambda: "private Postgres stopped" in server.log)
    until(lambda: server.api.get("/readyz").is_success)
    assert server.api.run(input="x")["text"] == "back"
