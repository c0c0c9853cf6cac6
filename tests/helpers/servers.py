"""Real PostgreSQL servers and PgBouncer on loopback, and a relay that can cut a connection at a chosen moment."""

import atexit
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psycopg

PASSWORD = "s3cret-word"
_AS_USER = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}


def find_programs():
    """Return the folder of the newest server programs, or None."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    return found and Path(found).resolve().parent


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """PostgreSQL refuses to run as root, so then it runs as the user postgres, in a folder that is open to it."""

    def __init__(self, *, standby_of=None, **settings):
        self.port, self.folder = free_port(), _new_folder()
        self.data, self._process = self.folder / "data", None
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"} | settings
        if standby_of:
            _run("pg_basebackup", "-D", self.data, "-R", "-N", "-c", "fast", "-d", standby_of.conninfo)
        else:
            subprocess.run(["cp", "-Rp", _new_cluster(), self.data], check=True)

    @property
    def conninfo(self):
        return f"postgresql://agent:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def url(self, name, **settings):
        return f"{self.conninfo}?{'&'.join(f'{key}={value}' for key, value in ({'name': name} | settings).items())}"

    def sql(self, statement, *parameters):
        with psycopg.connect(self.conninfo, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def table(self, name):
        return f"eventstore.records_{self.sql('SELECT number FROM eventstore.logs WHERE name = %s', name)[0][0]}"

    def start(self):
        settings = [f"--{name}={value}" for name, value in (self.settings | {"port": self.port}).items()]
        deadline = time.monotonic() + 60
        while True:  # After a kill, it refuses to start until all its former processes are gone.
            if self._process is None or self._process.poll() is not None:
                with open(self.folder / "log", "a") as log:
                    command = [find_programs() / "postgres", "-D", self.data, *settings]
                    self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", **_AS_USER)
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT 1") and self
            assert time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.03)

    def signal(self, number):
        """Each of a server's processes has a session of its own."""
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)
        for each in (*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()), pid):
            with suppress(ProcessLookupError):
                os.kill(each, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self._process.wait()

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def remove(self):
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGCONT)
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
        shutil.rmtree(self.folder)


@cache
def _new_cluster():
    """The data folder that each server copies, since initdb takes most of a second."""
    folder = _new_folder()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "password").write_text(PASSWORD)
    flags = "-U", "agent", "-A", "md5", "--pwfile", folder / "password", "-E", "UTF8", "--no-locale"
    _run("initdb", "-D", folder / "data", "--no-sync", *flags)
    return folder / "data"


def _new_folder():
    folder = Path(tempfile.mkdtemp(prefix="eventstore-postgres-"))
    if _AS_USER:
        shutil.chown(folder, **_AS_USER)
    return folder


def _run(program, *arguments):
    done = subprocess.run([find_programs() / program, *arguments], capture_output=True, cwd="/", **_AS_USER)
    assert done.returncode == 0, done.stderr


@contextmanager
def running_server(**options):
    server = Server(**options)
    try:
        yield server.start()
    finally:
        server.remove()


@contextmanager
def running_pooler(server, pool_size):
    """Yield the port of a PgBouncer in transaction mode, which gives each transaction the next server connection."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="eventstore-pgbouncer-") as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text(f'"agent" "{PASSWORD}"\n')
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "md5",
            "auth_file": f"{folder}/users",
            "pool_mode": "transaction",
            "default_pool_size": pool_size,
            "server_round_robin": 1,
        }
        lines = "[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]"
        Path(folder, "ini").write_text(
            "\n".join((*lines, *(f"{key} = {value}" for key, value in settings.items()), ""))
        )
        with subprocess.Popen([find_pgbouncer(), "-q", f"{folder}/ini"], cwd="/", **_AS_USER) as process:
            try:
                while not _is_listening(port):
                    assert process.poll() is None
                    time.sleep(0.01)
                yield port
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Relay:
    """`cut` is "before" or "after": the next COMMIT then never arrives, or its answer does not."""

    def __init__(self, server):
        self.cut, self.stays_down, self.is_down, self.queries = None, False, False, 0
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, name, **settings):
        return self._server.url(name, sslmode="disable", **settings).replace(
            f":{self._server.port}/", f":{self._port}/"
        )

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server.port)) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self.is_down:
                for source in select.select([client, server], [], [])[0]:
                    if not (data := source.recv(1 << 16)) or self.is_down:
                        return
                    self.queries += source is client
                    if self.cut and source is client and b"COMMIT;" in data:
                        cut, self.cut, self.is_down = self.cut, None, self.stays_down
                        if cut == "after":
                            server.sendall(data)
                            server.recv(1 << 16)
                        return
                    (server if source is client else client).sendall(data)
