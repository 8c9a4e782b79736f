"""Real database servers in a temporary folder, which listen only on a socket in it."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pymysql

PASSWORD = "s3cr@t/pa:ss"
_UNPRIVILEGED = {"user": "nobody", "group": "nogroup"} if os.geteuid() == 0 else {}
"""Neither server runs as root."""


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, debian)]
    return shutil.which(name, path=os.pathsep.join(folders))


class Server:
    def __init__(self, folder):
        self.folder, self._process = folder, None

    @classmethod
    @contextmanager
    def running(cls):
        # Not under pytest's folder, which only its owner may enter, and whose path is too long.
        with tempfile.TemporaryDirectory() as folder:
            if _UNPRIVILEGED:
                shutil.chown(folder, **_UNPRIVILEGED)
            server = cls(Path(folder))
            try:
                server.create()
                yield server
            finally:
                server.stop()

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=output, stderr=output, **_UNPRIVILEGED
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.connect().close()
            except (psycopg.OperationalError, pymysql.OperationalError):
                assert self._process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)

    def stop(self):
        if self._process:
            self._process.send_signal(self.stop_signal)
            self._process.wait()

    def execute(self, *statements, database=None):
        """As the administrator. Gives the last one's rows."""
        with closing(self.connect(database)) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None


class Postgres(Server):
    needs, dialect, stop_signal = "initdb", "postgres", signal.SIGQUIT

    def create(self):
        options = ["--no-sync", "--locale=C", "-E", "UTF8", "-U", "admin"]
        command = [program("initdb"), *options, "data"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **_UNPRIVILEGED)
        rules = "local all admin trust\nlocal all all scram-sha-256\n"
        (self.folder / "data/pg_hba.conf").write_text(rules)
        self.start()
        self.execute(f"CREATE ROLE asker SUPERUSER LOGIN PASSWORD '{PASSWORD}'")

    def command(self):
        return [program("postgres"), "-D", "data", "-k", self.folder, "-h", "", "-F"]

    def connect(self, database=None):
        name = database or "postgres"
        return psycopg.connect(host=str(self.folder), user="admin", dbname=name, autocommit=True)

    def url(self, database, user="asker", password=PASSWORD):
        return f"postgresql://{user}:{quote(password, safe='')}@/{database}?host={self.folder}"


class Mariadb(Server):
    needs, dialect, stop_signal = "mariadbd", "mysql", signal.SIGTERM

    def create(self):
        """`mariadb-install-db` would take seconds to load help texts and views that go unused."""
        prefix = Path(program("mariadbd")).resolve().parents[1]
        scripts = [
            next(prefix.glob(f"share/m*/m*_system_tables{suffix}.sql")) for suffix in ("", "_data")
        ]
        setup = "CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n"
        setup += "".join(script.read_text() for script in scripts)
        command = [*self.command(), "--bootstrap"]
        subprocess.run(
            command, input=setup, text=True, check=True, capture_output=True, **_UNPRIVILEGED
        )
        self.start()
        self.execute(
            f"CREATE USER asker@localhost IDENTIFIED BY '{PASSWORD}'",
            "GRANT ALL ON *.* TO asker@localhost",
        )

    def command(self):
        return [
            program("mariadbd"),
            "--no-defaults",
            "--skip-networking",
            f"--datadir={self.folder}",
            f"--socket={self.folder}/socket",
            "--character-set-server=utf8mb4",
            "--collation-server=utf8mb4_nopad_bin",
            "--innodb-log-file-size=4M",
            "--innodb-flush-method=nosync",
            "--aria-sync-log-dir=NEVER",
            "--sync-frm=0",
        ]

    def connect(self, database=None):
        socket = f"{self.folder}/socket"
        return pymysql.connect(
            unix_socket=socket, user="root", database=database, autocommit=True, ssl_disabled=True
        )

    def url(self, database, user="asker", password=PASSWORD):
        login = f"{user}:{quote(password, safe='')}"
        return f"mysql://{login}@localhost/{database}?unix_socket={self.folder}/socket"
