import subprocess
import sys
import zipfile

from tests.rig import ROOT
from tests.rig.world import says


def test_a_wheel_serves_outside_the_checkout_with_its_migrations(spawn, world, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"perdure"}
    main = (
        f"import perdure.cli.main as m; assert m.__file__.startswith({str(tmp_path)!r}); m.main()"
    )
    world.script(says("from a wheel"))
    server = spawn(
        database=None, program=[sys.executable, "-c", main], PYTHONPATH=tmp_path / "site"
    )
    assert server.start().api.run(input="x")["text"] == "from a wheel"
