"""A real OpenSSH server on loopback, with throwaway keys, standing in for a board."""

import getpass
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.devices.processes import eventually
from tests.support import spare_port

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
# An environment with Python 3.8 and only NumPy and onnxruntime, where there is one.
BOARD_PYTHON = os.environ.get("EFFBENCH_TEST_BOARD_PYTHON") or sys.executable


@dataclass
class Board:
    folder: Path
    server: subprocess.Popen

    @property
    def arguments(self):
        return {"host": "board", "ssh_config": self.folder / "ssh_config", "remote_python": BOARD_PYTHON}

    @property
    def sysroot(self):
        return self.folder / "sysroot"

    @property
    def store(self):
        return self.folder / "home" / "cache" / "worker"


@contextmanager
def serve(folder):
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = spare_port()
    variables = {
        "EFFBENCH_HOME": folder / "home",
        "EFFBENCH_SYSROOT": folder / "sysroot",
        "TMPDIR": os.environ.get("TMPDIR", "/tmp"),
    }
    (folder / "login.sh").write_text(
        "echo 'Welcome to the board'\n"  # As shell start-up files do.
        + "".join(f"export {name}={shlex.quote(str(value))}\n" for name, value in variables.items())
        + 'exec sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/user_key.pub
        PidFile none
        StrictModes no
        PasswordAuthentication no
        KbdInteractiveAuthentication no
        PermitUserRC no
        SetEnv HOME={folder}
        ForceCommand sh {folder}/login.sh
    """)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    (folder / "ssh_config").write_text(f"""
        HostName 127.0.0.1
        Port {port}
        User {getpass.getuser()}
        IdentityFile {folder}/user_key
        IdentitiesOnly yes
        UserKnownHostsFile {folder}/known_hosts
        GlobalKnownHostsFile /dev/null
    """)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # A server started by root insists on it.
    log = folder / "sshd.log"
    with subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            eventually(lambda: log.exists() and "listening" in log.read_text())
            yield Board(folder, server)
        finally:
            server.terminate()
