import json

import pytest

torch = pytest.importorskip("torch")

from megnb.lessons import training, training_step  # noqa: E402
from megnb.lessons.training_plain import PlainLSQ, in_plain_pytorch  # noqa: E402
from megnb.torch import LocallyConnected2d, LSQFakeQuantize  # noqa: E402


def test_no_held_out_image_is_trained_on():
    train, held_out = training.digits("cpu", seed=0)
    assert (len(train.labels), len(held_out.labels)) == (1347, 450)
    assert torch.cdist(train.images.flatten(1), held_out.images.flatten(1), p=1).min() > 0


def test_the_quantised_twin_has_the_same_gradients_in_parameters_of_its_own():
    torch.manual_seed(0)
    network = torch.nn.Sequential(LocallyConnected2d(1, 2, 8, 3, 2, 1, dtype=torch.float64))
    data = training.Digits(torch.rand(5, 1, 8, 8, dtype=torch.float64), torch.zeros(5))
    ours = training.quantised(network, lambda *a, **k: LSQFakeQuantize(*a, **k).double(), 3, data)
    plain = training.quantised(in_plain_pytorch(network), PlainLSQ, 3, data)
    for model in (ours, plain):
        model(2 * data.images).square().sum().backward()
    torch.testing.assert_close(*([x.grad for x in model.parameters()] for model in (ours, plain)))
    assert network[0].weight.grad is None


@pytest.mark.parametrize("wrong", [1.01, float("nan")])
def test_a_wrong_step_gets_no_time(wrong):
    expected = [torch.ones(3), torch.ones(2)]
    with pytest.raises(AssertionError, match="mine is off by"):
        training_step.checked_error("mine", [expected[0], expected[1] * wrong], expected, 5e-3)


def test_the_notebooks_claims_are_a_reports_checks(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MEGNB_JOURNAL", str(journal := tmp_path / "journal"))
    training.announce({"It learns": True, "It flies": False}, "cpu")
    assert capsys.readouterr().out == "passed: It learns\nFAILED: It flies\n"
    rows = [json.loads(line)[1] for line in journal.read_text().splitlines()]
    assert [(x["case"], x["status"]) for x in rows] == [
        ("It learns", "passed"),
        ("It flies", "failed"),
    ]
