"""Interrupting and resuming, in one process and under torchrun."""

import signal
import subprocess
import sys

import popout
from tests.helpers import TIMEOUT_SECONDS, wait_until
from tests.helpers.training_helpers import read_weights, run_train

RANK_SCRIPT = """
import hashlib, os
from pathlib import Path
from popout.cli import main
from popout.training.trainer import Trainer

def fit(self, interval, fit=Trainer.fit):
    fit(self, interval)
    digest = hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in self.network.parameters()))
    Path(__file__).with_name("weights-" + os.environ["RANK"]).write_text(digest.hexdigest())

Trainer.fit = fit
main()
"""


def interrupt_command(command, run, signal_number):
    """Signal the command once it has written a new checkpoint. Return its exit status and standard error."""
    checkpoint = run / "checkpoint.safetensors"

    def get_modification_time():
        return checkpoint.exists() and checkpoint.stat().st_mtime_ns

    initial_time = get_modification_time()
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: get_modification_time() != initial_time or process.poll() is not None)
        process.send_signal(signal_number)
        stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
    return process.returncode, stderr


def test_resumed_run_reaches_identical_weights(completed_run, dataset_directory, recipe_file, tmp_path):
    arguments = [dataset_directory, "-o", tmp_path, "--recipe", recipe_file, "--save-every", 0]
    command = [sys.executable, "-m", "popout", "train", "--device", "cpu", *arguments]
    status, stderr = interrupt_command(command, tmp_path, signal.SIGINT)
    assert (status, "The same command resumes" in stderr, "Traceback" in stderr) == (1, True, False)
    assert interrupt_command(command, tmp_path, signal.SIGKILL)[0] == -signal.SIGKILL

    changed = run_train(*arguments, "--set", "batch_size=2")
    assert (changed.exit_code, "other settings (batch_size)" in changed.stderr) == (2, True)
    resumed = run_train(*arguments[:-2])
    assert (resumed.exit_code, "Resuming at step" in resumed.stderr) == (0, True)
    assert read_weights(tmp_path) == read_weights(completed_run)


def test_two_processes_keep_identical_weights_and_resume(dataset_directory, recipe_file, make_sample, tmp_path):
    (tmp_path / "rank.py").write_text(RANK_SCRIPT)
    run = tmp_path / "run"
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", tmp_path / "rank.py"]
    command += ["train", dataset_directory, "-o", run, "--recipe", recipe_file, "--device", "cpu", "--save-every", "0"]
    interrupt_command(command, run, signal.SIGTERM)
    assert not (run / "model.onnx").exists()
    resumed = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (resumed.returncode, resumed.stderr.count("Resuming at step")) == (0, 1), resumed.stderr
    assert (tmp_path / "weights-0").read_text() == (tmp_path / "weights-1").read_text()
    model, (image, mask) = popout.load(run), make_sample(99)
    assert model.card.training[0].photos_seen == 40 * 4 * 2
    assert popout.evaluate([model.predict(image).map], [mask]).iou > 0.7
