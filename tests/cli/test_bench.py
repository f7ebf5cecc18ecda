from tests.nets import net, normal, op


def test_bench_times_the_model_and_names_its_operators(cli, save):
    layers = op("Conv", "x w", "conv", kernel=3), op("Relu", "conv", "conv"), op("Relu", "conv", "y")
    save(net(*layers, outputs="y"), w=normal(4, 2, 3, 3))
    status, out, _ = cli("bench model --shape x=1,2,8,8 --seconds 0 --device cpu:1")
    rows = [line.split() for line in out.splitlines()]
    assert status == 0 and "the median of 3" in out
    assert ["Relu", "2"] in [row[:2] for row in rows]
    assert ["Conv", "conv", "float32[1,6,6,4]"] in [row[:3] for row in rows]


def test_a_device_that_is_not_there_is_an_error(cli, save):
    save(net(op("Relu", "x", "y")))
    for command in "bench", "run":
        status, _, err = cli(f"{command} model --device tpu")
        assert status == 1 and "There is no device 'tpu'" in err
