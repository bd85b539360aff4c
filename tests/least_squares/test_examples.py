import re
import runpy
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]


def test_the_pose_graph_fits_to_its_noise_and_is_drawn(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["pose_graph.py", "--picture", str(tmp_path / "map.svg")])
    found = runpy.run_path(str(ROOT / "examples" / "pose_graph.py"), run_name="__main__")
    freedom = 3 * (len(found["edges"]) - len(found["poses"]) + 1)
    assert 2 * found["solution"].cost == pytest.approx(freedom, abs=4.5 * (2 * freedom) ** 0.5)
    assert capsys.readouterr().out.startswith("Converged")
    assert list(ElementTree.parse(tmp_path / "map.svg").getroot().itertext()) == ["Before", "After"]


def test_a_g2o_file_is_read_whole_or_refused(tmp_path):
    read, path = (
        runpy.run_path(str(ROOT / "examples" / "pose_graph.py"))["read_g2o"],
        tmp_path / "g",
    )
    text = "\ufeffVERTEX_SE2 5 1 2 3\n\nVERTEX_SE2 3 4 5 6 # Home\nEDGE_SE2 3 5 1 0 0 4 0 0 4 0 9\n"
    path.write_text(text, "utf-8")
    poses, (edge,) = read(path)
    assert poses.tolist() == [[1, 2, 3], [4, 5, 6]] and (edge.i, edge.j) == (1, 0)
    assert edge.weights.diagonal().tolist() == [2, 2, 3]
    path.write_text(text + "EDGE_SE2_XY 3 7 1 0 1 0 1", "utf-8")
    with pytest.raises(SystemExit, match="line 5"):
        read(path)


def test_the_curve_fit_finds_the_rate_and_the_posterior_agrees(capsys):
    runpy.run_path(str(ROOT / "examples" / "curve_fit.py"))
    output = capsys.readouterr().out
    rate, error = map(float, re.search(r"rate is (\S+) ± (\S+)", output).groups())
    mean, sd = map(float, re.search(r"^rate +(\S+) +(\S+)", output, re.MULTILINE).groups())
    assert abs(rate - 0.08) < 3 * error
    assert abs(mean - rate) < 0.2 * error and 0.9 < sd / error < 1.25
