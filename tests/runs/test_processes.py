"""Runs in real processes: killed, stopped, out of disk, in each other's way, and on two hosts."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import chex
import jax
import pytest

import pdejax
from pdejax.runs.folder import Run
from tests.support import write_photographs

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

FLAGS = ["--data=moons", "--method=heat", "--epochs=8", "--base_epochs=8", "--audit=none"]
CHILD = str(Path(__file__).with_name("child.py"))
PLAIN = ["-m", "pdejax", "train"]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    alike = {  # Optimisation changes the rounding, so fixtures and slow tests must agree on it.
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "True",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path_factory.mktemp("xla")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def start(program, folder, *flags, common=FLAGS):
        return subprocess.Popen(
            [sys.executable, *program, *common, f"--workdir={folder}", *flags],
            env=os.environ | alike,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def finish(process):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    return process.returncode, output, errors


def free_place():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_processes=2"]


def weights(folder):
    return jax.device_get(pdejax.load_model(folder).weights)


@pytest.fixture(scope="module")
def undisturbed(start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    status, _, errors = finish(start(PLAIN, folder))
    assert status == 0, errors
    return folder


@pytest.mark.slow
def test_after_every_mishap_the_same_command_ends_with_the_same_bits(start, undisturbed, tmp_path):
    for mishap, stage, step, status, saved, says in [
        ("SIGKILL", "base", 10, -signal.SIGKILL, 9, ""),
        ("SIGINT", "base", 20, 130, 21, "step 21 of the base stage is saved"),
        ("kill_in_save", "main", 8, -signal.SIGKILL, 7, ""),
        ("full_disk", "main", 16, 1, 15, "earlier checkpoints are kept"),
        ("SIGTERM", "main", 30, 143, 31, "step 31 of the main stage is saved"),
    ]:
        found, _, errors = finish(start([CHILD, mishap, stage, str(step)], tmp_path))
        assert (found, says in errors, "Traceback" in errors) == (status, True, False), errors
        assert Run.open(tmp_path).checkpoints(stage).latest_step() == saved
    assert finish(start(PLAIN, tmp_path))[0] == 0
    chex.assert_trees_all_equal(weights(tmp_path), weights(undisturbed))
    logs = [
        [(m["step"], m["loss"]) for m in Run.open(f).metrics()] for f in (tmp_path, undisturbed)
    ]
    assert logs[0] == logs[1]
    assert not list(tmp_path.rglob("*partial*")) + list(tmp_path.rglob("*tmp*"))


@pytest.mark.slow
def test_a_second_process_is_refused(start, undisturbed):
    with Run.open(undisturbed).locked():
        status, output, errors = finish(start(PLAIN, undisturbed))
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert "Another process is using" in errors


@pytest.mark.slow
def test_two_hosts_reach_one_hosts_result_and_one_writes(start, undisturbed, tmp_path):
    place = free_place()
    processes = [start(PLAIN, tmp_path, *place, f"--process_id={i}") for i in (0, 1)]
    first, second = map(finish, processes)
    assert (first[0], second[0]) == (0, 0), first[2] + second[2]
    assert "| clean" in first[1]
    assert "| clean" not in second[1]
    chex.assert_trees_all_close(weights(tmp_path), weights(undisturbed), atol=1e-3)
    steps = [[m["step"] for m in Run.open(folder).metrics()] for folder in (tmp_path, undisturbed)]
    assert steps[0] == steps[1]


@pytest.fixture(scope="module")
def streamed(start, tmp_path_factory):
    """The flags of a streamed run with random crops, and its folder."""
    data, folder = (
        write_photographs(tmp_path_factory.mktemp("photos")),
        tmp_path_factory.mktemp("a"),
    )
    flags = [f"--data={data}", "--method=natural", "--model=mlp", "--epochs=4", "--batch_size=8"]
    flags += ["--group_size=2", "--optimizer=sgd", "--learning_rate=0.003", "--image_size=8"]
    flags += ["--crop_share=1", "--crop_area=0.3", "--streaming=always", "--audit=none"]
    status, _, errors = finish(start(PLAIN, folder, "--workers=2", common=flags))
    assert status == 0, errors
    return flags, folder


def test_a_killed_stream_resumes_to_the_same_bits_with_other_workers(start, streamed, tmp_path):
    flags, folder = streamed
    killed = start([CHILD, "SIGKILL", "main", "7"], tmp_path, "--workers=1", common=flags)
    assert finish(killed)[0] == -signal.SIGKILL
    assert Run.open(tmp_path).checkpoints("main").latest_step() == 6
    assert finish(start(PLAIN, tmp_path, "--workers=5", common=flags))[0] == 0
    chex.assert_trees_all_equal(weights(tmp_path), weights(folder))


@pytest.mark.slow
def test_two_hosts_stream_disjoint_shares_and_reach_one_hosts_result(start, streamed, tmp_path):
    (flags, folder), program, place = streamed, [CHILD, "tell_crops", "", ""], free_place()
    processes = [
        start(program, tmp_path, *place, f"--process_id={i}", common=flags) for i in (0, 1)
    ]
    first, second = map(finish, processes)
    assert (first[0], second[0]) == (0, 0), first[2] + second[2]
    shares = [set(re.findall("cropped (.*?);", output)) for _, output, _ in (first, second)]
    assert (len(shares[0]), len(shares[1]), shares[0] & shares[1]) == (64, 64, set())
    chex.assert_trees_all_close(weights(tmp_path), weights(folder), atol=1e-5)
