"""A PostgreSQL server of one's own, which listens only on a socket in a private folder."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

USER = "pipe"
# It holds what would end a URL's parts.
PASSWORD = "hun@ter2/s3cr#et"


def programs():
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert found, "These tests need PostgreSQL's server: apt-get install postgresql"
    return Path(found).resolve().parent


@contextlib.contextmanager
def running_server():
    """Gives the folder of its socket."""
    # The path of a socket may have only some 100 bytes, so this is not below pytest's folder.
    with tempfile.TemporaryDirectory(prefix="pg") as folder:
        # PostgreSQL will not run as root.
        owner = "nobody" if os.geteuid() == 0 else None
        Path(folder, "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, owner)
            shutil.chown(Path(folder, "password"), owner)

        def call(program, *arguments):
            done = subprocess.run([programs() / program, *arguments], user=owner, cwd=folder, capture_output=True)
            assert not done.returncode, done.stderr

        call("initdb", "data", "--no-sync", "-E", "UTF8", "--no-locale", "-U", USER, "-A", "md5", "--pwfile=password")
        settings = f"-k {folder} -c listen_addresses='' -c fsync=off -c timezone=Asia/Tokyo"
        call("pg_ctl", "start", "-D", "data", "-l", "log", "-o", settings)
        try:
            yield folder
        finally:
            call("pg_ctl", "stop", "-D", "data", "-m", "immediate")
