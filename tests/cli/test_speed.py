from nets import conv, head, net


def test_speed_names_each_layers_algorithm_for_inference_and_training(cli, tmp_path):
    cfg = tmp_path / "net.cfg"
    cfg.write_text(net(16, 16) + conv(16, 3) + conv(16, 3) + conv(16, 3, groups=16) + head((0,)))
    result = cli("speed", cfg, "-seconds", 0, "-device", "cpu", "-height", 12)
    assert result.status == 0
    inference, training = result.out.split("training: 2 x 16 x 12")
    assert "inference: 1 x 16 x 12" in inference and "backward" not in inference and "backward ms" in training
    rows = [line for line in training.splitlines() if " conv " in line]
    assert [row[55:69].strip() for row in rows] == ["direct", "winograd", "depthwise", "direct"]
