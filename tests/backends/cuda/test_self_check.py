"""The self-check and its stepping down, with faults planted in the stand-in on the host."""

import gc
import logging
import re
from importlib.resources import files
from pathlib import Path
from weakref import ref

import classifiers
import nets
import numpy as np
import pytest
import rare_nets
from backends.cuda.devices import DEVICES, HostDevice, open_device
from backends.cuda.nets import scalar_functions, write_cfg
from jobs import CFG, DATA, FINAL, TRAIN, edit, make_job

import pydarknet
from pydarknet import backends, devices
from pydarknet.backends import PRECISIONS, cuda
from pydarknet.backends.cpu import CpuOps
from pydarknet.backends.cuda import Mode, driver
from pydarknet.backends.cuda.translate import TranslationError
from pydarknet.cli import doctor, main
from pydarknet.devices import self_check
from pydarknet.devices.comparison import CheckFailed, Errors
from pydarknet.devices.self_check import check_gpu, check_network
from pydarknet.errors import DeviceError
from pydarknet.formats.weights import read_weights
from pydarknet.loss import yolo
from pydarknet.network.architecture import Architecture
from pydarknet.network.network import Network
from pydarknet.network.parameters import Parameters

SOURCES = [path.read_text() for path in (files("pydarknet.backends.cuda") / "kernels").iterdir()]
KERNELS = sorted(re.findall(r"(?m)^KERNEL (\w+)", "".join(SOURCES)))


class Faulty(HostDevice):
    """`edit` is (old, new) in the kernels' source. The kernel that is `skipped` does nothing."""

    def __init__(self, edit=("", ""), skipped=None):
        open_device("kernels-on-host")  # which skips without a compiler
        super().__init__()
        self.edit, self.skipped = edit, skipped

    def launch(self, source, name, *rest):
        if name != self.skipped:
            super().launch(source.replace(*self.edit), name, *rest)


class StaleGraphs(Faulty):
    def capture(self, run):
        replay = super().capture(run)
        return (lambda: None) if "cudnn w" in self.graphs[-1] else replay


class NoGraphs(Faulty):
    def capture(self, run):
        raise RuntimeError("operation not permitted when stream is capturing")


class NoCudnn(Faulty):
    def convolutions(self, graphs):
        raise ImportError("libcudnn.so.9 is missing")


class WrongConvolution(Faulty):
    def __init__(self, result, when=lambda window: True):
        super().__init__()
        self.result, self.when = result, when

    def run(self, result, window, x, w, y, workspace):
        super().run(result, window, x, w, y, workspace)
        if result == self.result and self.when(window):
            self._submit("fault", lambda: np.multiply(out := {"x": x, "w": w, "y": y}[result], 1.01, out=out))


BAD_BATCH_NORM = "inner.lane[i] - offset.lane[i]", "inner.lane[i] + offset.lane[i]"


@pytest.fixture
def install(monkeypatch, tmp_path, caplog):
    """Makes a stand-in the machine's one GPU, in a folder with the tiny job."""
    monkeypatch.chdir(tmp_path)
    make_job()
    edit(max_batches=4)
    caplog.set_level(logging.INFO, "pydarknet")

    def install(device):
        for module in backends, doctor:
            monkeypatch.setattr(module, "find_spec", lambda name: True)
        monkeypatch.setattr(cuda, "count_gpus", lambda: 1)
        monkeypatch.setattr(cuda, "open_gpu", lambda index, precision: device)
        return device

    return install


def warnings(caplog):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelno == logging.WARNING)


def assert_trains_to_the_references_weights():
    found, expected = (
        np.array(read_weights(pydarknet.train(DATA, CFG, device=device, seed=1))[1])
        for device in ("cuda", "reference")
    )
    assert np.abs(found - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("precision", "mode"), [*((x, Mode.GRAPHS) for x in PRECISIONS), ("fp32", Mode.PLAIN)]
)
def test_a_sound_device_passes(device, precision, mode):
    errors = Errors()
    check_gpu(open_device(device, precision).device, mode, errors)
    assert {"conv_forward", "conv_backward", "conv_gradient", "the loader's resampling"} <= errors.keys()
    assert scalar_functions() <= errors.keys(), "add the new layer to CFGS in devices/self_check.py"
    assert ("a replayed graph" in errors) == (mode is Mode.GRAPHS)


@pytest.mark.parametrize("kernel", KERNELS)
def test_any_kernel_that_does_nothing_is_named(kernel):
    with pytest.raises(CheckFailed, match=rf"kernels: [^)]*\b{kernel}\b"):
        check_gpu(Faulty(skipped=kernel), Mode.GRAPHS, Errors())


@pytest.mark.parametrize(("result", "name"), [("y", "forward"), ("x", "backward"), ("w", "gradient")])
def test_a_convolution_that_is_one_percent_off_is_named(result, name):
    with pytest.raises(CheckFailed, match=rf"^conv_{name} \(kernels: cuDNN"):
        check_gpu(WrongConvolution(result), Mode.GRAPHS, Errors())


def test_a_stream_that_is_not_waited_for_is_found():
    device = Faulty()
    device.join_streams = lambda: None
    with pytest.raises(CheckFailed, match="the loader's resampling"):
        check_gpu(device, Mode.GRAPHS, Errors())


def test_with_a_faulty_kernel_training_steps_down_and_ends_with_the_right_weights(install, caplog):
    install(Faulty(BAD_BATCH_NORM))
    assert_trains_to_the_references_weights()
    assert "so it takes the plain CuPy path" in warnings(caplog)
    assert warnings(caplog).count(": batch_norm_backward (kernels: ") == 2


def test_unchecked_that_fault_would_spoil_the_weights(install, monkeypatch):
    install(Faulty(BAD_BATCH_NORM))
    for name in "check_gpu", "check_network":
        monkeypatch.setattr(f"pydarknet.devices.fallback.{name}", lambda *_: None)
    with pytest.raises(AssertionError):
        assert_trains_to_the_references_weights()


@pytest.mark.parametrize(
    ("kind", "taken", "cause"),
    [
        (StaleGraphs, "no graphs", "a replayed graph"),
        (NoGraphs, "no graphs", "could not be recorded"),
        (NoCudnn, "plain CuPy", "conv_forward raised ImportError: libcudnn"),
    ],
)
def test_it_steps_down_no_further_than_it_must(install, caplog, kind, taken, cause):
    install(kind())
    assert_trains_to_the_references_weights()
    assert re.search(f"Device: cuda:0 .*{taken}", caplog.text)
    assert cause in warnings(caplog)


def test_a_fault_that_only_the_users_network_meets_is_found(install, caplog):
    install(WrongConvolution("w", when=lambda window: window.stride_x == 4))
    assert "fp32)" in devices.open_device("cuda").description
    assert not warnings(caplog)
    assert_trains_to_the_references_weights()
    assert "conv_gradient (kernels: cuDNN" in warnings(caplog)


def test_if_nothing_agrees_a_named_gpu_is_an_error_and_auto_takes_the_cpu(install, caplog):
    install(Faulty(skipped="each"))
    with pytest.raises(DeviceError, match=r"fails the self-check(.*\n.*: activate_plane ){3}"):
        devices.open_device("cuda")
    assert isinstance(devices.open_device("auto"), CpuOps)
    assert re.search(r"(?s)using the CPU.*activate_plane", warnings(caplog))


@pytest.mark.parametrize(
    "words",
    [
        TRAIN,
        ("detector", "map", DATA, CFG, "tiny.weights"),
        ("detect", CFG, "tiny.weights", "IMAGE"),
        ("explain", DATA, CFG, "tiny.weights", "IMAGE"),
        ("speed", CFG),
        ("crosscheck", CFG),
    ],
    ids=["train", "map", "detect", "explain", "speed", "crosscheck"],
)
def test_commands_get_no_gpu_that_fails(install, capsys, words, request):
    if "crosscheck" in words:
        request.getfixturevalue("libdarknet")
    install(Faulty(skipped="each"))
    Parameters(Architecture(Path(CFG))).save("tiny.weights")
    image = str(next(Path("job").rglob("*.jpg")))
    assert main([*(image if word == "IMAGE" else word for word in words), "-device", "cuda"]) == 1
    assert "fails the self-check" in capsys.readouterr().err
    assert not FINAL.exists()


def test_a_pass_is_remembered_until_the_setup_changes(install, caplog):
    device = install(Faulty())
    for setup, checks in ("old driver", 1), ("old driver", 1), ("new driver", 2):
        device.setup = setup
        devices.open_device("auto")
        assert caplog.text.count("against the CPU") == checks


def test_the_checks_leave_no_network_in_memory(install, monkeypatch):
    install(Faulty())
    made = []
    monkeypatch.setattr(
        self_check, "Network", lambda *a, **k: made.append(ref(net := Network(*a, **k))) or net
    )
    gc.disable()
    try:
        devices.open_device("cuda", to_train=Parameters(Architecture(Path(CFG))))
        assert made and not any(network() for network in made)
    finally:
        gc.enable()


def test_a_precision_that_the_gpu_lacks_does_not_become_the_cpu(install, monkeypatch):
    def refuse(*_):
        raise cuda.UnsupportedPrecision("no bf16")

    install(None)
    monkeypatch.setattr(cuda, "open_gpu", refuse)
    with pytest.raises(DeviceError, match="no bf16"):
        devices.open_device("auto", precision="bf16")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_sound_kernels_pass_on_varied_networks_whose_parameters_stay_as_they_were(
    device, precision, tmp_path
):
    for text in nets.varied_net(0, for_training=True), write_cfg(tmp_path).read_text():
        (tmp_path / "net.cfg").write_text(text)
        architecture = Architecture(tmp_path / "net.cfg")
        checked, fresh, batch = (
            Parameters(architecture),
            Parameters(architecture),
            architecture.settings.batch,
        )
        check_network(open_device(device, precision).device, Mode.GRAPHS, checked)
        np.testing.assert_equal(checked[0], fresh[0])
        assert (checked.seen, architecture.settings.batch) == (0, batch)


@pytest.mark.parametrize("name", ["yolov1", "fork layers", "shortcuts", "normalized", "cost of a map"])
def test_sound_kernels_pass_on_the_rarer_layers(name, tmp_path, caplog):
    (tmp_path / "net.cfg").write_text((rare_nets.NETS | classifiers.NETS)[name])
    check_network(
        open_device("kernels-on-host").device, Mode.GRAPHS, Parameters(Architecture(tmp_path / "net.cfg"))
    )
    assert not warnings(caplog)


def test_a_network_that_does_not_fit_is_not_taken_for_a_fault(install, capsys):
    device = install(Faulty())
    devices.open_device("cuda")
    device.memory = 1000
    assert main([*TRAIN, "-device", "cuda"]) == 1
    assert "fails the self-check" not in capsys.readouterr().err


def own_loss(line):
    """The parameters of the tiny net, with a line at the start of its loss."""
    text, count = re.subn(
        r'(?s)(def forward_yolo_layer.*?""".*?"""\n)',
        rf"\1    {line}\n",
        Path(yolo.__file__).read_text(),
        count=1,
    )
    assert count
    Path("mine.py").write_text(text)
    return Parameters(Architecture(Path(CFG), loss=Path("mine.py")))


def test_a_users_loss_that_cannot_be_translated_is_not_blamed_on_the_gpu(install):
    install(Faulty())
    parameters = own_loss("len([1])")
    Path("mine.py").write_text("# edited since\n")
    with pytest.raises(TranslationError, match=r"^\S*mine.py:\d+: `len"):
        devices.open_device("auto", to_train=parameters)


def test_a_users_loss_is_compared_with_its_python(install):
    """Python's floats are doubles, and a GPU's are not."""
    install(Faulty())
    with pytest.raises(DeviceError, match=r"fails the self-check(?s:.*)forward_yolo_layer"):
        devices.open_device("cuda", to_train=own_loss("if float(b + 1) + 1e-9 == float(b + 1): return"))


def test_doctor_prints_the_table_and_takes_back_an_old_pass(install, capsys, caplog):
    device = install(Faulty())
    assert main(["doctor", "-precision", "fp32"]) == 0
    assert re.search(
        r"(?s)numba .*self-checks.*the fast path passes.*conv_gradient +\S+ +0.001", capsys.readouterr().out
    )
    device.skipped = "maxpool"
    assert main(["doctor", "-precision", "fp32"]) == 1
    assert re.search(r"(?s)FAILS: maxpool .*the plain CuPy path passes", capsys.readouterr().out)
    assert "plain CuPy" in devices.open_device("cuda").description


@pytest.mark.parametrize(
    ("version", "advice"), [((12, 4), "[cuda12]"), ((13, 1), "[cuda13]"), ((11, 8), "update")]
)
def test_with_a_driver_and_no_extra_doctor_and_train_say_what_to_install(
    install, monkeypatch, capsys, version, advice
):
    monkeypatch.setattr(driver, "driver_cuda", lambda: version)
    for module in devices, doctor:
        monkeypatch.setattr(module, "find_spec", lambda name: None)
    for words, expected in (["doctor"], True), (TRAIN, True), ([*TRAIN, "-nogpu"], False):
        assert main(words) == 0
        assert (advice in "".join(capsys.readouterr())) == expected
