import errno
import ipaddress
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from popout.batch.ray_executor import MAX_CHUNK_SIZE, RAY_ENVIRONMENT, AttemptCounter, partition_tasks
from popout.batch.tasks import Task
from tests.helpers import read_directory, wait_until

CLUSTER_TIMEOUT_SECONDS = 600

# Even without the dashboard and usage statistics, Ray's API server queries cloud metadata addresses, and so can its TPU
# detection. A job needs neither. If Ray renames the method, the patch raises before anything starts.
RUN_HEAD_NODE = """
import sys
from pathlib import Path
from unittest.mock import patch
import ray
with patch("ray._private.node.Node.start_api_server"):
    ray.init("local", num_cpus=2, resources={"TPU": 0}, include_dashboard=False, object_store_memory=100 << 20)
Path("address").write_text(ray.get_runtime_context().gcs_address)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Yield the head process and the address of a cluster that listens on loopback and contacts no other host."""
    isolation = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only; despite its name, it also applies on Linux
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    for name, value in (RAY_ENVIRONMENT | isolation).items():
        monkeypatch.setenv(name, value)
    head = psutil.Popen([sys.executable, "-c", RUN_HEAD_NODE], cwd=tmp_path, stdin=subprocess.PIPE)
    try:
        address_path = tmp_path / "address"
        yield head, wait_while_running(lambda: address_path.exists() and address_path.read_text(), head)
    finally:
        head.stdin.close()
        head.wait(CLUSTER_TIMEOUT_SECONDS)


def wait_while_running(predicate, process):
    def poll():
        assert process.poll() is None, "the process ended early"
        return predicate()

    return wait_until(poll, CLUSTER_TIMEOUT_SECONDS)


def open_if_being_read(pipe_path):
    try:
        return os.open(pipe_path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise


def find_reader(pipe_path, head):
    for process in head.children(recursive=True):
        with suppress(OSError):
            if any(link.readlink() == pipe_path for link in Path(f"/proc/{process.pid}/fd").iterdir()):
                return process


def iterate_socket_addresses(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                for endpoint in filter(None, (connection.laddr, connection.raddr)):
                    yield ipaddress.ip_address(endpoint.ip.removeprefix("::ffff:"))


def parse_summaries(manifest):
    return {row["input"]: row | {"output": None} for row in map(json.loads, manifest.splitlines())}


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_cluster_loses_nothing_to_a_killed_worker(
    cluster, predict, tiny_model, dataset_directory, make_sample, tmp_path
):
    """One input is a named pipe, so a worker blocks on it, in the middle of its chunk, until the test kills it."""
    head, address = cluster
    for name in ("a", os.fsdecode(b"not utf-8 \xe9")):
        shutil.copytree(dataset_directory / "images", Path("in", name))
    Path("in/broken.jpg").write_bytes(b"not an image")
    first_frame, second_frame = (Image.fromarray(make_sample(seed)[0]) for seed in (1, 2))
    first_frame.save("in/animation.gif", save_all=True, append_images=[second_frame])
    content, pipe_path = (dataset_directory / "images/00.jpg").read_bytes(), tmp_path.resolve() / "slow.jpg"
    os.mkfifo(pipe_path)

    command = [sys.executable, "-m", "popout", "predict", "in", "slow.jpg", "-m", tiny_model, "-o", "ray"]
    with Path("ray.jsonl").open("w") as stdout, Path("stderr").open("w") as stderr:
        driver = psutil.Popen([*command, "--manifest", "-", "--ray", address], stdout=stdout, stderr=stderr)
    try:
        descriptor = wait_while_running(lambda: open_if_being_read(pipe_path), driver)
        worker = wait_while_running(lambda: find_reader(pipe_path, head), driver)
        socket_addresses = set(iterate_socket_addresses([driver, head, *head.children(recursive=True)]))
        command_lines = [" ".join(process.cmdline()) for process in head.children()]
        worker.kill()
        worker.wait(CLUSTER_TIMEOUT_SECONDS)
        os.close(descriptor)
        descriptor = wait_while_running(lambda: open_if_being_read(pipe_path), driver)
        os.write(descriptor, content)
        os.close(descriptor)
        status = driver.wait(CLUSTER_TIMEOUT_SECONDS)
    finally:
        with suppress(psutil.NoSuchProcess):
            driver.kill()
        print(Path("stderr").read_text())

    assert socket_addresses and all(address.is_loopback for address in socket_addresses), socket_addresses
    assert not any("dashboard.py" in command_line for command_line in command_lines)  # the API server
    assert status == 1 and "26 written to ray, 0 up to date, 1 failed." in Path("stderr").read_text()
    pipe_path.unlink()
    pipe_path.write_bytes(content)
    local_manifest = predict("in", "slow.jpg", "-o", "local", "--manifest", "-", status=1).stdout
    assert read_directory("ray") == read_directory("local")
    assert parse_summaries(Path("ray.jsonl").read_text()) == parse_summaries(local_manifest)
    assert "25 up to date" in predict("in", "slow.jpg", "-o", "ray", status=1).stderr  # the pipe has changed


def test_wrong_address_is_refused_before_ray_starts(predict, dataset_directory):
    arguments = (dataset_directory / "images", "-o", "out", "--ray")
    assert "HOST:PORT" in predict(*arguments, "atuo", status=2).stderr
    assert "ray start" in predict(*arguments, "local", status=2).stderr
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))  # and never listens
        assert "No Ray cluster" in predict(*arguments, f"127.0.0.1:{bound_socket.getsockname()[1]}", status=1).stderr


def test_only_unfinished_attempts_are_counted():
    counter, finishing, crashing = AttemptCounter(), (Task("a.jpg", "a.png"),), (Task("b.jpg", "b.png"),)
    for attempt_number in (1, 2, 3):
        assert counter.start_attempt(finishing) == 1
        counter.finish_attempt(finishing)
        assert counter.start_attempt(crashing) == attempt_number


@settings(max_examples=30)
@given(image_count=st.integers(0, 300), video_count=st.integers(0, 3), worker_count=st.integers(1, 50))
def test_every_task_is_in_one_chunk(image_count, video_count, worker_count):
    tasks = [Task(str(index), "", is_video=index >= image_count) for index in range(image_count + video_count)]
    chunks = partition_tasks(tasks, worker_count)
    assert sorted((task for chunk in chunks for task in chunk), key=lambda task: int(task.input_path)) == tasks
    assert all(len(chunk) == 1 and chunk[0].is_video for chunk in chunks[:video_count])
    assert all(1 <= len(chunk) <= MAX_CHUNK_SIZE for chunk in chunks)
    assert len(chunks) >= min(worker_count, len(tasks))
