"""What stands around Perdure in production, for real: nginx, PgBouncer, and Postgres over TLS."""

import asyncio
import os
import pwd
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from perdure.config.settings import load_settings
from perdure.embedded.postgres import find_programs
from tests.rig import free_port, until
from tests.rig.storage import program, reachable_folder, sql

DEPLOY = Path(__file__).parents[2] / "deploy"


def postgres_programs():
    with_none = Path("/nonexistent")
    return asyncio.run(find_programs(load_settings(os.environ), with_none))


def make_certificate(folder):
    """Self-signed, for `localhost`."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = [program("openssl"), "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=localhost"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-addext", "subjectAltName=DNS:localhost", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


class _Daemon:
    """Listens on a port of its own, and logs to its folder."""

    def __init__(self):
        self.home, self.port = reachable_folder(), free_port()

    def _start(self, command, **options):
        with (self.home / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", **options)
        until(self._is_listening)

    def _is_listening(self):
        assert self._process.poll() is None, self.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @property
    def log(self):
        return (self.home / "log").read_text()

    def close(self):
        self._process.terminate()
        self._process.wait()
        shutil.rmtree(self.home)


class Nginx(_Daemon):
    """`deploy/nginx.conf`, with only its ports and paths changed."""

    def __init__(self, first_port, second_port):
        nginx = program("nginx")
        super().__init__()
        self.url = f"https://localhost:{self.port}"
        self.certificate, _ = make_certificate(self.home)
        site = (DEPLOY / "nginx.conf").read_text()
        for shipped, ours in {
            ":8420 ": f":{first_port} ",
            ":8421 ": f":{second_port} ",
            "listen 443": f"listen 127.0.0.1:{self.port}",
            "/etc/perdure/tls": str(self.home),
            "/var/log/nginx": str(self.home),
        }.items():
            assert shipped in site
            site = site.replace(shipped, ours)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path {self.home}/{kind};" for kind in kinds)
        (self.home / "nginx.conf").write_text(
            f"daemon off; pid {self.home}/pid; events {{ worker_connections 2048; }}\n"
            f"http {{ access_log off; {temporary}\n{site}}}"
        )
        self._start([nginx, "-e", "stderr", "-c", self.home / "nginx.conf"])


class PgBouncer(_Daemon):
    """In front of one database of a `Cluster`."""

    def __init__(self, database, sessions=20, mode="transaction"):
        pgbouncer = program("pgbouncer")
        super().__init__()
        parts = urlsplit(database)
        [sockets] = parse_qs(parts.query)["host"]
        self.url = f"postgresql://perdure:{parts.password}@127.0.0.1:{self.port}{parts.path}"
        (self.home / "users").write_text(f'"perdure" "{parts.password}"\n')
        (self.home / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={sockets}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {self.home}/users\nmax_client_conn = 200\n"
            f"pool_mode = {mode}\ndefault_pool_size = {sessions}\nserver_login_retry = 1\n"
            "server_round_robin = 1\n"  # so that a client seldom meets the same session twice
        )
        self._start([pgbouncer, self.home / "pgbouncer.ini"], user=os.stat(sockets).st_uid)


class HostedPostgres(_Daemon):
    """As a service hands it out: TLS only, and a user that owns a database and nothing more."""

    def __init__(self, programs=None):
        programs = programs or postgres_programs()
        super().__init__()
        self.certificate, key = make_certificate(self.home)
        user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else os.geteuid()
        for path in (self.home, key):
            os.chown(path, user, -1)
        data = self.home / "data"
        initdb = [programs / "initdb", "--no-sync", "--username=root", "--encoding=UTF8", data]
        subprocess.run([*initdb, "--locale=C"], check=True, capture_output=True, user=user, cwd="/")
        (data / "pg_hba.conf").write_text("local all root trust\nhostssl all owner all md5\n")
        settings = ["ssl=on", f"ssl_cert_file={self.certificate}", f"ssl_key_file={key}"]
        settings += [f"port={self.port}", f"unix_socket_directories={self.home}", "fsync=off"]
        self._start([programs / "postgres", "-D", data, *(f"--{s}" for s in settings)], user=user)
        until(lambda: "ready to accept connections" in self.log)
        self.as_superuser("postgres", "CREATE ROLE owner LOGIN PASSWORD 'p@ss/word'")

    def as_superuser(self, name, statement):
        return sql(f"postgresql://root@/{name}?host={self.home}&port={self.port}", statement)

    def new_database(self, name):
        self.as_superuser("postgres", f"CREATE DATABASE {name} OWNER owner")
        return f"postgres://owner:p%40ss%2Fword@localhost:{self.port}/{name}"
