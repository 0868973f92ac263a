"""The server under load, on the loopback interface. Linux only: memory and CPU time are read from /proc.

python benchmarks/serving.py rate IMAGES --rembg PATH/bin/rembg    requests per second, against `rembg s` with u2netp
python benchmarks/serving.py features IMAGE                        the latency of each option, and of a further click
python benchmarks/serving.py soak                                  valid and invalid requests: statuses and memory
python benchmarks/serving.py flood                                 more concurrent large uploads than the queue admits
"""

import io
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import click
import cv2
import msgspec
import numpy as np
from PIL import Image

from popout.images import list_images, read_image
from popout.model_card import METADATA_KEY, Architecture, Card
from popout.server.settings import API_KEY_VARIABLE, Settings

LOOPBACK = "127.0.0.1"
FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=popout-benchmark"}
OFFLINE_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "GRADIO_ANALYTICS_ENABLED": "False", "BROWSER": "true"}
SERVE_COMMAND = (sys.executable, "-m", "popout", "serve")
model_option = click.option("--model", help="By default a one-layer model, so that only the server is measured.")


class ServerProcess:
    def __init__(self, pid, port):
        self.proc_directory, self.port = Path("/proc", str(pid)), port

    def connect(self):
        return HTTPConnection(LOOPBACK, self.port, timeout=600)

    def post_form(self, body, route="remove"):
        with closing(self.connect()) as connection:
            connection.request("POST", f"/api/{route}", body, FORM_HEADERS)
            response = connection.getresponse()
            response.read()
            return response.status

    def post_and_disconnect(self, body, sent_fraction):
        with closing(self.connect()) as connection:
            headers = FORM_HEADERS | {"Content-Length": str(len(body))}
            connection.request("POST", "/api/remove", body[: round(sent_fraction * len(body))], headers)
        return "disconnected"

    def get_text(self, path):
        with closing(self.connect()) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def get_metric(self, name, label=""):
        lines = self.get_text("/metrics").splitlines()
        return round(sum(float(line.split()[-1]) for line in lines if line.startswith(name) and label in line))

    def get_megabytes(self, field="VmRSS"):
        kibibytes = int((self.proc_directory / "status").read_text().partition(f"{field}:")[2].split()[0])
        return round(kibibytes * 1024 / 1e6)

    def count_open_files(self):
        return len(list((self.proc_directory / "fd").iterdir()))

    def get_cpu_seconds(self):
        return sum(map(int, (self.proc_directory / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def start_server(*command):
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if name != API_KEY_VARIABLE} | OFFLINE_ENVIRONMENT
    command = [*command, "--host", LOOPBACK, "--port", str(port)]
    with subprocess.Popen(command, env=environment, stdout=sys.stderr) as process:
        try:
            server = ServerProcess(process.pid, port)
            for _ in range(1500):
                with suppress(ConnectionError):
                    server.get_text("/openapi.json")
                    break
                if process.poll() is not None:
                    raise click.ClickException(f"{command[0]} did not start.")
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()


@contextmanager
def start_popout_server(model):
    with tempfile.TemporaryDirectory() as directory:
        model = model or write_tiny_model(Path(directory, "tiny.onnx"))
        with start_server(*SERVE_COMMAND, "-m", model) as server:
            yield server


def write_tiny_model(path):
    """Write a one-layer model that segments red pixels, and return its path."""
    import onnx.parser

    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        red (float[N, 3, 64, 64] photos) => (float[N, 1, 64, 64] maps)
        <float[1, 3, 1, 1] weight = {6, -6, 0}, float[1] bias = {-7}>
        { logits = Conv(photos, weight, bias) maps = Sigmoid(logits) }""")
    card = Card(name="tiny", architecture=Architecture(), size=64)
    onnx.helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(card).decode()})
    onnx.save(model, path)
    return path


def encode_form(content, **fields):
    """Return a multipart body with `content` as the field `file`. A bytes value in `fields` is sent as a file too."""
    parts = []
    for name, value in {**fields, "file": content}.items():
        suffix, data = ('; filename="a"', value) if isinstance(value, bytes) else ("", str(value).encode())
        parts.append(f'--popout-benchmark\r\nContent-Disposition: form-data; name="{name}"{suffix}\r\n\r\n'.encode())
        parts.append(data + b"\r\n")
    return b"".join([*parts, b"--popout-benchmark--\r\n"])


def create_sample_jpeg(seed, size):
    """Return a JPEG of a red disk on a noisy background."""
    rng = np.random.default_rng(seed)
    pixels = cv2.resize(rng.integers((20, 90, 90), (70, 180, 180), (6, 6, 3), np.uint8), size)
    cv2.circle(pixels, (size[0] // 2, size[1] // 2), min(size) // 4, (220, 40, 40), -1)
    file = io.BytesIO()
    Image.fromarray(pixels + rng.integers(0, 12, (*pixels.shape[:2], 1), np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def format_counts(statuses):
    return ", ".join(f"{status}: {statuses[status]}" for status in sorted(statuses, key=str))


@click.group(help=__doc__)
def main():
    pass


@main.command("rate")
@click.argument("images", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", "models", multiple=True, default=["accurate"], help="Repeat it to measure several.")
@click.option("--rembg", type=click.Path(exists=True), help="rembg's executable. U2NET_HOME must contain u2netp.onnx.")
@click.option("--requests", "request_count", default=32, help="The number of requests per row.")
@click.option("--clients", "client_counts", multiple=True, default=[1, 8])
@click.option("--threads", help="Passed to popout serve.")
def measure_rate(images, models, rembg, request_count, client_counts, threads):
    """Send both servers the same POST /api/remove with model=u2netp, for which popout uses its default model."""
    paths = islice(cycle(list_images(images)), request_count)
    bodies = [encode_form(path.read_bytes(), model="u2netp") for path in paths]
    popout_command = (*SERVE_COMMAND, "--threads", threads) if threads else SERVE_COMMAND
    commands = {f"popout, {Path(model).name}": (*popout_command, "-m", model) for model in models}
    if rembg:
        if not Path(os.environ.get("U2NET_HOME", ""), "u2netp.onnx").is_file():
            raise click.UsageError("U2NET_HOME must be a directory with u2netp.onnx, or rembg would download it.")
        commands["rembg, u2netp"] = (rembg, "s", "--no-ui", "--log_level", "warning")
    rows = []
    for name, command in commands.items():
        with start_server(*command) as server:
            for body in bodies[:2]:
                server.post_form(body)
            for client_count in client_counts:
                start_time, start_cpu_seconds = time.perf_counter(), server.get_cpu_seconds()
                with ThreadPoolExecutor(client_count) as pool:
                    statuses = Counter(pool.map(server.post_form, bodies))
                rate = request_count / (time.perf_counter() - start_time)
                cpu_ms = 1000 * (server.get_cpu_seconds() - start_cpu_seconds) / request_count
                if statuses.keys() != {200}:
                    raise click.ClickException(f"{name} responded with {format_counts(statuses)}.")
                rows.append((name, client_count, f"{rate:.2f}", round(cpu_ms), server.get_megabytes("VmHWM")))
    print_table(("Server", "Clients", "Requests per second", "CPU ms per request", "Peak MB"), rows)


@main.command("features")
@click.argument("image", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", default="accurate")
@click.option("--repeats", default=5)
def measure_features(image, model, repeats):
    """Report the median latency of POST /api/predict with each option."""
    content, (width, height) = image.read_bytes(), read_image(image).size
    click_fields = {"keep": f"{width // 2},{height // 2}"}
    strokes = json.dumps([{"type": "erase", "radius": width / 50, "points": [[0, 0], [width, height]]}]).encode()
    cases = {
        "Cut-out": {},
        "Mask": {"kind": "mask"},
        "Mask, first click": {"kind": "mask", **click_fields},
        "Mask, further click": {"kind": "mask", **click_fields},
        "The page's alpha, further click": {"kind": "alpha", "max_size": 2048, **click_fields},
        "Brush stroke": {"strokes": strokes},
        "High detail": {"detail": "high"},
        "Each object": {"objects": "each"},
        "Product shot": {"canvas": "2000x2000", "shadow": True, "anchor": "bottom", "format": "jpeg"},
        "TIFF": {"format": "tiff"},
        "AVIF": {"format": "avif"},
    }
    rows = []
    with start_popout_server(model) as server:
        for name, fields in cases.items():
            server.post_form(encode_form(content, **fields), "predict")
            durations, start_cpu_seconds = [], server.get_cpu_seconds()
            for index in range(repeats):
                padding = bytes(index + 1) if "first click" in name else b""  # new content misses the cache
                body, start_time = encode_form(content + padding, **fields), time.perf_counter()
                if (status := server.post_form(body, "predict")) != 200:
                    raise click.ClickException(f"{name}: status {status}.")
                durations.append(time.perf_counter() - start_time)
            cpu_seconds = (server.get_cpu_seconds() - start_cpu_seconds) / repeats
            rows.append((name, round(1000 * statistics.median(durations)), round(1000 * cpu_seconds)))
    print_table((f"Request, {width} x {height}", "Median ms", "Mean CPU ms"), rows)


def create_request_mix(rng):
    """Return {name: (percentage, bodies, send(server, body))} for the soak test."""
    small_images = [create_sample_jpeg(seed, (rng.randrange(200, 500), rng.randrange(150, 400))) for seed in range(24)]
    large_image, oversized_file = create_sample_jpeg(0, (4000, 3000)), io.BytesIO()
    Image.new("1", (12000, 12000)).save(oversized_file, "PNG")
    options = [
        *({"kind": kind} for kind in ("map", "mask", "overlay", "crop")),
        {"background": "blur", "format": "jpeg"},
    ]
    invalid_files = [b"", rng.randbytes(5000), small_images[0][:2000], oversized_file.getvalue()]
    both_sizes = [encode_form(small_images[0]), encode_form(large_image)]
    post_form = ServerProcess.post_form
    return {
        "Small image, /api/remove": (24, list(map(encode_form, small_images)), post_form),
        "Small image, /api/predict": (
            50,
            [encode_form(content, **fields) for content in small_images for fields in options],
            lambda server, body: server.post_form(body, "predict"),
        ),
        "12-megapixel image": (1, [encode_form(large_image)], post_form),
        "Invalid or too large": (14, [*map(encode_form, invalid_files), b"not a form"], post_form),
        "12-megapixel image, truncated": (1, [encode_form(large_image[: len(large_image) // 2])], post_form),
        "Disconnect during the upload": (5, both_sizes, lambda server, body: server.post_and_disconnect(body, 0.9)),
        "Disconnect in the queue": (5, both_sizes, lambda server, body: server.post_and_disconnect(body, 1)),
    }


@main.command("soak")
@model_option
@click.option("--requests", "request_count", default=5000)
@click.option("--clients", "client_count", default=32)
def run_soak_test(model, request_count, client_count):
    """Of every 100 requests, 1 is a 12-megapixel image, 15 are invalid or too large, and 10 disconnect."""
    rng = random.Random(0)
    mix = create_request_mix(rng)
    population = [name for name, (percentage, _, _) in mix.items() for _ in range(percentage)]
    names = [name for _ in range(-(-request_count // 100)) for name in rng.sample(population, 100)][:request_count]
    bodies = [rng.choice(mix[name][1]) for name in names]
    statuses, memory_samples = {name: Counter() for name in mix}, []
    with start_popout_server(model) as server, ThreadPoolExecutor(client_count) as pool:
        initial_file_count = server.count_open_files()
        results = pool.map(lambda name, body: (mix[name][2](server, body), server.get_megabytes()), names, bodies)
        for name, (status, megabytes) in zip(names, results, strict=True):
            statuses[name][status] += 1
            memory_samples.append(megabytes)
        time.sleep(2)
        print_table(("Request", "Statuses"), [(name, format_counts(counts)) for name, counts in statuses.items()])
        deciles = np.array_split(memory_samples, 10)
        print_table(
            ("Up to request", *np.cumsum(list(map(len, deciles)))),
            [("Median MB", *(round(np.median(decile)) for decile in deciles)), ("Maximum MB", *map(max, deciles))],
        )
        totals = {
            "500s": server.get_metric("popout_requests_total", 'status="500"'),
            "Still pending": server.get_metric("popout_queue_requests"),
            "Open files before": initial_file_count,
            "Open files after": server.count_open_files(),
            "Peak MB": server.get_megabytes("VmHWM"),
        }
        print_table(totals.keys(), [totals.values()])
    sys.exit(totals["500s"] > 0)


@main.command("flood")
@model_option
@click.option("--clients", "client_count", default=Settings.max_pending_requests + 8)
@click.option("--megabytes", default=10, help="The size of each upload, which is a padded JPEG.")
def run_flood_test(model, client_count, megabytes):
    """Fill the queue with uploads that lack only their last bytes, and then finish all of them at once."""
    body = memoryview(encode_form(create_sample_jpeg(0, (1000, 750)).ljust(megabytes * 10**6, b"\0"), om="true"))

    def start_upload(connection):
        connection.request("POST", "/api/remove", body[:-100], FORM_HEADERS | {"Content-Length": str(len(body))})

    def finish_upload(connection):
        with closing(connection):
            with suppress(ConnectionError):  # the server closes a rejected upload after its drain timeout
                connection.send(body[-100:])
            return connection.getresponse().status

    with start_popout_server(model) as server, ThreadPoolExecutor(client_count) as pool:
        row = {"Uploads": f"{client_count} of {megabytes} MB", "Idle MB": server.get_megabytes()}
        connections = [server.connect() for _ in range(client_count)]
        list(pool.map(start_upload, connections))
        row["Admitted"] = server.get_metric("popout_queue_requests")
        row["MB spooled"] = round(server.get_metric("popout_queue_bytes") / 1e6)
        row["MB with a full queue"] = server.get_megabytes()
        row["Statuses"] = format_counts(Counter(pool.map(finish_upload, connections)))
        row["Peak MB"] = server.get_megabytes("VmHWM")
    print_table(row.keys(), [row.values()])


if __name__ == "__main__":
    main()
