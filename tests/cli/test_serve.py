"""-json_port and -mjpeg_port. Every server here listens on the loopback address."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from fork_job import FILES, to_the_fork
from jobs import TRAIN

from pydarknet.cli import serve

DEMO = ("detector", "demo", *FILES, "in.avi")


def free_port():
    with socket.create_server((serve.LOOPBACK, 0)) as trial:
        return trial.getsockname()[1]


def connect(port, request=b"GET / HTTP/1.0\r\n\r\n"):
    """A reader of the body, once the server knows of this client."""
    with socket.create_connection((serve.LOOPBACK, port), timeout=30) as client:
        client.sendall(request)
        body = client.makefile("rb")
    assert body.readline() == b"HTTP/1.0 200 OK\r\n"
    while body.readline().strip():
        pass
    return body


def pictures_in(stream):
    parts = re.finditer(
        rb"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: (\d+)\r\n\r\n", stream
    )
    return [cv2.imdecode(np.frombuffer(stream, np.uint8, int(part[1]), part.end()), 1) for part in parts]


def test_only_a_named_address_leaves_the_loopback():
    assert serve.address("8090") == ("127.0.0.1", 8090)
    assert serve.address("0.0.0.0:8090") == ("0.0.0.0", 8090)
    assert serve.address("[::1]:8090") == ("::1", 8090)
    assert serve.address("-1") is None


def test_demo_serves_what_it_saves(job, cli, monkeypatch):
    to_the_fork()
    ports, bodies = (free_port(), free_port()), []
    with ThreadPoolExecutor(2) as pool:

        def connect_both(_):
            readers = connect(ports[0], request=b""), connect(ports[1])
            bodies.extend(pool.submit(reader.read) for reader in readers)

        monkeypatch.setattr("pydarknet.cli.finder.Finder.warm_up", connect_both)
        flags = "-json_port", ports[0], "-mjpeg_port", ports[1], "-json_file_output", "all.json"
        assert cli(*DEMO, *flags).status == 0
    frames = json.loads(bodies[0].result())
    assert [frame["frame_id"] for frame in frames] == [1, 2, 3, 4]
    assert frames == json.loads(Path("all.json").read_text())
    assert frames[0]["objects"]
    assert np.median(cv2.absdiff(pictures_in(bodies[1].result())[-1], cv2.imread("b.png"))) < 4


def test_a_client_that_reads_nothing_holds_nobody_up():
    port, item = free_port(), json.dumps("x" * 2**20)
    with (
        serve.JsonStream(serve.address(str(port))) as stream,
        connect(port) as stalled,
        connect(port) as quick,
    ):
        assert quick.readline() == b"[\n"
        for number in range(40):  # far more than a socket's buffers hold
            stream.show(item)
            assert quick.read(len(item) + 3 * bool(number)).endswith(item.encode())
        assert stalled.readline() == b"[\n"


def test_a_late_client_gets_the_latest_picture():
    port = free_port()
    with serve.MjpegStream(serve.address(str(port))) as stream:
        for red in 0, 255:
            stream.show(np.full((8, 8, 3), (red, 0, 0), np.uint8))
        body = connect(port)
    with body:
        assert pictures_in(body.read())[0][0, 0].tolist() == pytest.approx([0, 0, 255], abs=3)


def test_a_port_in_use_is_named(job, cli):
    to_the_fork()
    with socket.create_server((serve.LOOPBACK, 0)) as other:
        port = other.getsockname()[1]
        result = cli(*DEMO, "-mjpeg_port", port)
    assert result.status == 1
    assert f"cannot serve on 127.0.0.1:{port}" in result.err


def test_train_serves_its_chart(job, cli, monkeypatch):
    port, bodies = free_port(), []
    with ThreadPoolExecutor(1) as pool:

        def connect_one(_):
            bodies.append(pool.submit(connect(port).read))

        monkeypatch.setattr("pydarknet.training.samples.save_samples", connect_one)
        assert cli(*TRAIN, "-show_imgs", "-mjpeg_port", port).status == 0
    assert pictures_in(bodies[0].result())[0].shape == cv2.imread("chart.png").shape
