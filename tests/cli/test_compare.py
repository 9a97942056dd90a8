from pathlib import Path

import pytest
from resavings import RESAVINGS

HISTORY = """\
iteration,loss,average,rate,valid_loss,mAP
1,90.5,90.5,1e-05,,
2,40.5,85.5,0.001,30.25,0.625
3,20.5,79.25,0.001,28.5,0.5
"""
ROW = ["a", "3", "79.25", "28.5", "50.00%", "62.50%", "2"]
SPREADSHEETS = {
    "semicolons": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "quotes": lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.split()).encode(),
    "per cent": lambda text: text.replace("0.625", "62.5%").encode(),
    "sorted": lambda text: "\n".join(sorted(text.split(), reverse=True)).encode(),
    "capitals": lambda text: text.upper().encode(),
    "remarks": lambda text: text.replace("\n", ",remark\n").encode(),
    "title": lambda text: f"My run,,,,,\n,,,,,\n{text},,,,,\n".encode(),
}


@pytest.fixture(autouse=True)
def history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("history_a.csv").write_text(HISTORY)


def test_runs_get_a_row_each_and_one_chart(cli):
    Path("history_$b$.csv").write_text("iteration,loss,average,rate,valid_loss,mAP\n1,9,9,1,,\n")
    for _ in range(2):
        result = cli("compare", "history_a.csv", "history_$b$.csv")
        assert [line.split() for line in result.out.splitlines()[1:]] == [ROW, ["$b$", "1", "9", *"----"]]
        assert result.status == 0 and Path("compare.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("how", RESAVINGS | SPREADSHEETS)
def test_a_resaved_history_reads_the_same(how):
    from pydarknet.study.compare import read_history, table

    Path("history_a.csv").write_bytes((RESAVINGS | SPREADSHEETS)[how](HISTORY))
    assert table({"a": read_history(Path("history_a.csv"))}).splitlines()[1].split() == ROW


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HISTORY.replace("85.5", "high"), "history_a.csv:3: average is 'high'"),
        (HISTORY.replace("85.5", "85,5"), "history_a.csv:3: 7 cells"),
        (HISTORY.split()[0], "no iterations"),
        ("", "no columns"),
    ],
)
def test_a_bad_history_is_named(cli, text, words):
    Path("history_a.csv").write_text(text)
    result = cli("compare", "history_a.csv")
    assert result.status == 1 and words in result.err


def test_another_picture_is_not_replaced(cli):
    Path("compare.png").write_text("mine")
    assert cli("compare", "history_a.csv").status == 1
    assert Path("compare.png").read_text() == "mine"
