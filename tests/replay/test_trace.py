import pytest

from gpud.model.errors import Refused
from gpud.replay.trace import Row, read_trace

HEADER = "job,user,submit_s,duration_s,gpus\n"
CLEAN = f"{HEADER}1,zoë,0,1.5,2\n2,b,1200,30,1\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        (tmp_path / "t.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_trace(tmp_path / "t.csv", 8)

    return write_and_read


@pytest.mark.parametrize(
    "saved",
    [
        *[
            CLEAN.replace("\n", end).encode(code)
            for end in ("\r\n", "\r")
            for code in ("utf-8-sig", "cp1252")
        ],
        *[CLEAN.replace(",", "\t").encode(code) for code in ("utf-16", "utf-16-le", "utf-16-be")],
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",,\n") + ",,,,,,\n\n",
        "\n" + CLEAN.replace(",", " , ").replace("job", "Job").rstrip(),
        'gpus,state,"duration_s",submit_s,user,job\n1.0,"a,\nb",3E1,1.2E+03,b,2\n2,,1.5,0,zoë,1',
    ],
)
def test_a_trace_saved_from_a_spreadsheet_gives_the_same_jobs(read, saved):
    assert read(saved) == [Row("1", "zoë", 0, 1.5, 2), Row("2", "b", 1200, 30, 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column job"),
        (HEADER, "has no jobs"),
        ("job,user,gpus\n", "no column submit_s, duration_s"),
        (HEADER.replace("\n", ",gpus\n"), "two columns named gpus"),
        (CLEAN + "2,b,0,1,1", "line 4: job '2' is listed twice"),
        (CLEAN + "3,b,0,1", "line 4: gpus is empty"),
        (CLEAN + "3,b,0,1,5,1", "line 4: it has more cells"),
        (CLEAN + "3,b,0,1,9", "needs 9 cards, and the box has 8"),
        (CLEAN + "3,b,0,1,1.5", "whole number"),
        (CLEAN + '3,b,"1,200",1,1', "thousands separator"),
        (HEADER.replace(",", ";") + "3;b;1.200;1;1", "thousands separator"),
        *[(CLEAN + f"3,b,0,{bad},1", "plain number") for bad in ("-1", "nan", "1:30:00", "#REF!")],
        (CLEAN + "3,b,1700000000000,1,1", "too large: it must be in seconds"),
        (b"PK\3\4", "save it as plain CSV"),
        (b"job\x81\x8d", "not text in UTF-8"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line_and_the_cause(read, content, message):
    with pytest.raises(Refused, match=rf"t\.csv.*{message}"):
        read(content)


def test_the_pausable_column_takes_1_and_0_as_spreadsheets_save_them(read):
    header = HEADER.replace("\n", ",Pausable\n")
    cells = ("1", "1.0", "TRUE", "0", "0.00", "FALSE", "")
    rows = read(header + "".join(f"{n},a,0,1,1,{cell}\n" for n, cell in enumerate(cells)))
    assert [row.pausable for row in rows] == [True] * 3 + [False] * 4
    with pytest.raises(Refused, match="line 2: pausable must be 1 or 0, not '2'"):
        read(header + "1,a,0,1,1,2")
    with pytest.raises(Refused, match="line 2: only a job with one whole card"):
        read(header + "1,a,0,1,2,1")
