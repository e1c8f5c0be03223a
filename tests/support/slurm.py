"""A real Slurm of one node, which belongs to the test: its own folder, ports and munge key."""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .program import run_tool

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={host} NodeAddr={address} CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


def _free_ports(address):
    with socket.create_server((address, 0)) as first, socket.create_server((address, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextlib.contextmanager
def one_node():
    """Gives the variables with which srun and sbatch find it."""
    with contextlib.ExitStack() as stack:
        # A socket's path must be short, which pytest's folders are not.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        log = stack.enter_context((folder / "log").open("a"))
        # Slurm listens where the host's name points, which on Debian is the loopback interface.
        address, host = socket.gethostbyname(socket.gethostname()), socket.gethostname().split(".")[0]
        facts = {"host": host, "address": address, "ports": _free_ports(address), "user": getpass.getuser()}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, **facts))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(64))
        env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": os.environ["PATH"] + ":/usr/sbin"}

        def start(argv, is_ready):
            daemon = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
            deadline = time.monotonic() + 120
            while not is_ready():
                assert daemon.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)

        def node_state():
            return run_tool(["sinfo", "--noheader", "--format=%T"], env=env, status=None).stdout.strip()

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munge_socket = folder / "munge.socket"
        start(["munged", "--foreground", "--force", f"--socket={munge_socket}", *files], munge_socket.exists)
        start(["slurmctld", "-D"], node_state)
        start(["slurmd", "-D"], lambda: node_state() == "idle")
        yield env
